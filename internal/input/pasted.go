package input

import (
	"regexp"
	"strings"
)

// prompt is a shell's prompt and the command typed at it: "$ ls", "ada@login:~$ ls", "[root@head ~]# ls" or "PS C:\> ls".
var prompt = regexp.MustCompile(`^(?:\([\w.-]+\) )?(?:[$%❯➜](?: |$)|(?:[\w.-]+@[\w.-]+[^$#%>"]*|\[[\w.-]+@[^\]]*\]|bash-[\d.]+|[~/][\w./-]* ?)[$#%>](?: |$)|(?:PS )?[A-Z]:\\[^>]*>|PS /[^>]*>)`)

// fence starts or ends a block of code in Markdown.
var fence = regexp.MustCompile("^```\\w*$")

// IsPrompt reports whether a line was copied along with a command's output: a shell's prompt, or a Markdown fence.
func IsPrompt(line string) bool {
	const longest = 4096
	line = strings.TrimRight(line, " \n")
	return len(line) <= longest && (prompt.MatchString(line) || fence.MatchString(line))
}

// Pasted returns the file's text without the prompts above and below it. Lines keep their numbers.
func (f *File) Pasted() string {
	text, above := strings.TrimRight(f.text, " \t\n"), 0
	if last := strings.LastIndexByte(text, '\n') + 1; last > 0 && IsPrompt(text[last:]) {
		text = text[:last]
	} else {
		text = f.text
	}
	start, offset, number, continued := 0, 0, 0, false
	for line := range strings.Lines(text) {
		offset, number = offset+len(line), number+1
		if number > headerWithin {
			break
		}
		if continued || IsPrompt(line) {
			start, above, continued = offset, number, strings.HasSuffix(line, "\\\n")
		} else if strings.TrimSpace(line) != "" {
			break
		}
	}
	if above == 0 {
		return text
	}
	return strings.Repeat("\n", above) + text[start:]
}
