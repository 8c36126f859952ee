package input

import (
	"regexp"
	"strings"
)

// prompt is a Markdown fence, or a shell's prompt: "$ ls", "ada@login:~$ ls", "[root@head ~]# ls" or "PS C:\> ls".
var prompt = regexp.MustCompile("^```|" + `^(\([\w.-]+\) )?(([$%❯➜]|([\w.-]+@[\w.-]+[^$#%>"]*|\[[\w.-]+@[^\]]*\]|bash-[\d.]+|[~/][\w./-]* ?)[$#%>])(\s|$)|(PS )?[A-Z]:\\[^>]*>|PS /[^>]*>)`)

// WithoutPrompts empties the lines that were copied along with a text from a terminal or a chat.
func WithoutPrompts(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if line[0] != ' ' && prompt.MatchString(line) {
			line = "\n"
		}
		kept.WriteString(line)
	}
	return kept.String()
}
