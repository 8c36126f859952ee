package snapshot

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

// This file traces a command, and rewrites it where it would get past the snapshot: where it runs a shell script
// that has changed, or drops the snapshot from PYTHONPATH. Any other command stays as it is.

var (
	shellName = regexp.MustCompile(`^(\S*/)?(sh|bash|dash)$`)
	shebang   = regexp.MustCompile(`^#![ \t]*(.*)`)
	// wrappers run the command that follows their own arguments.
	wrappers    = []string{"exec", "env", "nohup", "nice", "timeout", "time", "stdbuf", "setsid", "taskset", "numactl", "command"}
	inPlaceFlag = regexp.MustCompile(`^(-[a-zA-Z]*i|--in-?place)`)
	bashSource  = regexp.MustCompile(`(\$\{?)BASH_SOURCE\b(\[0\])?`)
)

// quote writes words for a shell.
func quote(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	return strings.Join(quoted, " ")
}

// change rewrites one word of a call: it has words to put before that, or text to put in its place.
type change struct {
	word    int
	before  []string
	instead string
}

// command traces a list of words that no shell expands, and returns it rewritten.
func (sh *shell) command(words []string) []string {
	rewritten := slices.Clone(words)
	for i, word := range words {
		if sh.envSetsPythonPath(words[:i+1]) {
			rewritten[i] = strings.TrimSuffix(setPythonPath+string(sh.snapshot)+":"+word[len(setPythonPath):], ":")
		}
	}
	c := sh.call(words)
	rewritten[c.word] = cmp.Or(c.instead, rewritten[c.word])
	return slices.Insert(rewritten, c.word, c.before...)
}

const setPythonPath = "PYTHONPATH="

// envSetsPythonPath reports whether the last of a call's first words is an argument of env that does so.
func (sh *shell) envSetsPythonPath(words []string) bool {
	value, sets := strings.CutPrefix(words[len(words)-1], setPythonPath)
	if !sets || !slices.ContainsFunc(words, func(word string) bool { return word == "env" || strings.HasSuffix(word, "/bin/env") }) {
		return false
	}
	sh.notePythonPath(value)
	return true
}

// written returns the files that a call may make or change. It is empty unless the program is one of the usual tools for that.
func (sh *shell) written(words []string) (paths []string) {
	for _, word := range words[1:] {
		if !strings.HasPrefix(word, "-") {
			paths = append(paths, resolveFile(sh.dir, word))
		}
	}
	switch program := filepath.Base(words[0]); {
	case slices.Contains([]string{"mv", "tee", "touch", "rm", "curl", "wget", "patch"}, program):
		return paths
	case (program == "sed" || program == "yq") && slices.ContainsFunc(words, inPlaceFlag.MatchString):
		return paths
	case slices.Contains([]string{"cp", "ln", "install", "rsync"}, program) && len(paths) > 0:
		// The last is the copy, or the folder for copies. A script that is copied to a run's outputs is still code.
		sources, target := paths[:len(paths)-1], paths[len(paths)-1]
		paths = []string{target}
		for _, source := range sources {
			if copied := resolveFile(target, filepath.Base(source)); copied != source {
				paths = append(paths, copied)
			}
		}
		return paths
	}
	return nil
}

// call traces one simple command. A word whose value is not known is empty.
func (sh *shell) call(words []string) change {
	if outputs := sh.written(words); outputs != nil {
		sh.outputs = append(sh.outputs, outputs...)
		return change{}
	}
	for i, word := range words {
		if word != "" {
			sh.arguments = append(sh.arguments, argument{dir: sh.dir, previous: words[max(0, i-1)], text: word})
		}
	}
	program := filepath.Base(words[0])
	if (program == "cd" || program == "pushd") && len(words) > 1 {
		sh.enter(words[len(words)-1])
		return change{}
	}
	at := 0
	if slices.Contains(wrappers, program) {
		at += 1 + slices.IndexFunc(words[1:], func(word string) bool {
			return !slices.Contains(wrappers, filepath.Base(word)) && !wrapperArgument.MatchString(word)
		})
	}
	var c change
	if shellName.MatchString(words[at]) {
		c = sh.callShell(words[at:])
	} else if strings.Contains(words[at], "/") {
		c = sh.callFile(words[at:])
	}
	c.word += at
	return c
}

// wrapperArgument matches a flag, a number or a duration, a variable, or a signal's name.
var wrapperArgument = regexp.MustCompile(`^(-.*|\d[\d.,-]*[smhd]?|\w+=.*|[A-Z_]+)$`)

// callShell traces a call such as bash -eu train.sh, or sh -c TEXT.
func (sh *shell) callShell(words []string) change {
	inline := false
	for i := 1; i < len(words); i++ {
		word := words[i]
		isOption := len(word) > 1 && (word[0] == '-' || word[0] == '+')
		switch {
		case isOption && word[1] != '-':
			inline = inline || strings.Contains(word, "c")
			if strings.HasSuffix(strings.ToLower(word), "o") { // as in -o pipefail
				i++
			}
		case word == "--":
			return change{}
		case isOption:
		case inline:
			inner := sh.child(words[i+1:]...)
			if text := inner.text(word); text != word {
				return change{word: i, instead: text}
			}
			return change{}
		default:
			return change{word: i, before: sh.script(words[:i], words[i:])}
		}
	}
	return change{}
}

// callFile traces a call such as ./train.sh.
func (sh *shell) callFile(words []string) change {
	path := resolveFile(sh.dir, words[0])
	text, _ := sh.read(path)
	found := shebang.FindStringSubmatch(text)
	if found == nil {
		return change{}
	}
	interpreter := strings.Fields(found[1])
	if slices.ContainsFunc(interpreter, shellName.MatchString) {
		if flags := sh.script(interpreter, words); flags != nil {
			return change{before: slices.Concat(interpreter, flags)}
		}
	} else if !exists(path) { // Python can run its copy, but the system cannot start it
		return change{before: interpreter}
	}
	return change{}
}

// script traces a shell script. If the file has changed or needs rewriting, it returns the flags that have the
// interpreter run the right text under the file's name.
func (sh *shell) script(interpreter, words []string) (flags []string) {
	const mostArgumentBytes = 127 << 10
	path := resolveFile(sh.dir, words[0])
	text, ok := sh.read(path)
	if !ok {
		return nil
	}
	sh.scripts = append(sh.scripts, path)
	// Text that is not read from a file has no BASH_SOURCE.
	portable := bashSource.ReplaceAllString(text, "${1}0")
	rewritten := sh.child(words...).text(portable)
	if rewritten == portable && readStart(path, int64(len(text))+1) == text {
		return nil
	}
	// The trace may have guessed wrongly which file is meant. This stays on the first line, so that line numbers hold.
	guard := fmt.Sprintf(`[ "$(dirname -- "$0")" -ef %s ] && [ "${0##*/}" = %s ] || exec %s "$0" "$@"; `,
		quote(filepath.Dir(path)), quote(filepath.Base(path)), quote(interpreter...))
	if len(guard+rewritten) > mostArgumentBytes {
		return nil
	}
	return []string{"-c", guard + rewritten}
}

// edit replaces a part of a text.
type edit struct {
	from, to uint
	text     string
}

func insert(at syntax.Pos, text string) edit { return edit{at.Offset(), at.Offset(), text} }

// text traces a text in the shell's language, and returns it rewritten.
func (sh *shell) text(text string) string {
	const mostTexts = 64 // a script may call itself
	sh.texts++
	if sh.texts > mostTexts || strings.Count(text, "(") > mostParentheses {
		return text
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return text // the shell will say what is wrong with it
	}
	edits := sh.walk(file)
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(a.from, b.from) })
	for _, e := range slices.Backward(edits) {
		text = text[:e.from] + e.text + text[e.to:]
	}
	return text
}

// These bound the work on one text. A substitution is read once for every one around it.
const (
	mostParentheses = 2000
	longestVariable = 4096
)

// walk traces all that is under a node. Subshells and substitutions get a shell of their own.
func (sh *shell) walk(root syntax.Node) (edits []edit) {
	syntax.Walk(root, func(node syntax.Node) bool {
		if substitution, ok := node.(*syntax.CmdSubst); ok && substitution.Backquotes { // in which quotes mean something else
			return false
		}
		switch node := node.(type) {
		case *syntax.Subshell, *syntax.CmdSubst:
			if node != root {
				edits = append(edits, sh.child().walk(node)...)
				return false
			}
		case *syntax.Stmt:
			edits = append(edits, sh.statement(node)...)
		}
		return true
	})
	return edits
}

func (sh *shell) statement(statement *syntax.Stmt) (edits []edit) {
	for _, redirect := range statement.Redirs {
		if strings.Contains(redirect.Op.String(), ">") {
			sh.outputs = append(sh.outputs, resolveFile(sh.dir, sh.value(redirect.Word)))
		}
	}
	switch command := statement.Cmd.(type) {
	case *syntax.DeclClause:
		return sh.assign(command.Args)
	case *syntax.CallExpr:
		edits = sh.assign(command.Assigns)
		if len(command.Args) > 0 {
			edits = append(edits, sh.callExpression(statement, command.Args)...)
		}
	}
	return edits
}

func (sh *shell) assign(assignments []*syntax.Assign) (edits []edit) {
	for _, a := range assignments {
		if a.Name == nil || a.Naked || a.Array != nil {
			continue
		}
		value := sh.value(a.Value)
		if a.Name.Value == "PYTHONPATH" {
			hides := sh.notePythonPath(value)
			switch {
			case a.Append:
			case a.Value == nil:
				edits = append(edits, insert(a.End(), quote(string(sh.snapshot))))
			case hides || !hasPart(a.Value, readsPythonPath):
				edits = append(edits, insert(a.Value.Pos(), quote(string(sh.snapshot))+":"))
			}
		}
		sh.vars[a.Name.Value] = value[:min(len(value), longestVariable)]
	}
	return edits
}

func readsPythonPath(node syntax.Node) bool {
	variable, ok := node.(*syntax.ParamExp)
	return ok && variable.Param != nil && variable.Param.Value == "PYTHONPATH"
}

func (sh *shell) callExpression(statement *syntax.Stmt, args []*syntax.Word) (edits []edit) {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = sh.value(arg)
		if !sh.envSetsPythonPath(words[:i+1]) {
			continue
		}
		var source strings.Builder
		_ = syntax.NewPrinter().Print(&source, arg) // a builder takes anything
		if mark, _, ok := strings.Cut(source.String(), setPythonPath); ok && slices.Contains([]string{"", `"`, "'"}, mark) {
			at := arg.Pos().Offset() + uint(len(mark+setPythonPath))
			edits = append(edits, edit{at, at, mark + quote(string(sh.snapshot)) + ":" + mark})
		}
	}
	if sh.dropsSnapshot(words) {
		restore := "; export PYTHONPATH=" + quote(string(sh.snapshot)) + `"${PYTHONPATH:+:$PYTHONPATH}"; }`
		return []edit{insert(statement.Cmd.Pos(), "{ "), insert(statement.Cmd.End(), restore)}
	}
	c := sh.call(words)
	arg := args[c.word]
	if c.before != nil {
		edits = append(edits, insert(arg.Pos(), quote(c.before...)+" "))
	}
	if c.instead != "" && !hasPart(arg, isExpansion) {
		edits = append(edits, edit{arg.Pos().Offset(), arg.End().Offset(), quote(c.instead)})
	}
	return edits
}

// dropsSnapshot reports whether a call unsets PYTHONPATH, or sources a file that replaces it.
func (sh *shell) dropsSnapshot(words []string) bool {
	if words[0] == "unset" {
		return slices.Contains(words, "PYTHONPATH")
	}
	if words[0] != "source" && words[0] != "." || len(words) < 2 {
		return false
	}
	// Such a file sets up the machine's environment, so it is read as it is at each start.
	path := resolveFile(sh.dir, words[1])
	text := readStart(path, mostScriptBytes)
	sh.vars["BASH_SOURCE"] = path
	return strings.Contains(text, "PYTHONPATH") && sh.text(text) != text
}

func isExpansion(node syntax.Node) bool {
	switch node.(type) {
	case *syntax.ParamExp, *syntax.CmdSubst:
		return true
	}
	return false
}
