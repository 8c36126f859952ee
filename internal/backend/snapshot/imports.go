package snapshot

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	importStatement = regexp.MustCompile(`(?:^|[;:])[ \t]*(?:from[ \t]+([\pL\w.]+)[ \t]+)?import\b([^;]*)`)
	moduleName      = regexp.MustCompile(`^[\pL\w-]+(\.[\pL\w-]+)*$`)
	pathLiteral     = regexp.MustCompile(`["']([\pL\w./-]{1,200})["']`)
)

func (c *collector) addModule(path string) {
	if c.add(path, math.MaxInt64) {
		c.unread = append(c.unread, path)
	}
}

// followImports copies all that the copied modules name in import statements, wherever in a file those stand.
func (c *collector) followImports() {
	for more := true; more; more = len(c.unread) > 0 {
		unread := c.unread
		c.unread = nil
		for _, path := range unread {
			c.readImports(filepath.Dir(path), string(c.files[path]))
		}
		slices.Sort(c.modules)
		c.modules = slices.Compact(c.modules)
		for _, guess := range slices.Sorted(maps.Keys(c.guesses)) {
			if slices.ContainsFunc(c.modules, func(module string) bool { return c.provides(guess, module) }) {
				delete(c.guesses, guess)
				c.addRoot(resolveFolder("/", guess))
			}
		}
		for _, root := range c.roots {
			for _, module := range c.modules {
				c.findModule(root, module)
			}
		}
	}
}

// readImports notes the imports of a text that is in dir.
func (c *collector) readImports(dir, text string) {
	const mostGuesses = 200
	for _, module := range importedNames(text) {
		name := strings.TrimLeft(module, ".")
		switch dots := len(module) - len(name); {
		case !moduleName.MatchString(name):
		case dots > 0:
			c.findModule(filepath.Join(dir, strings.Repeat("../", dots-1)), name)
		default:
			c.modules = append(c.modules, name)
		}
	}
	if !changesPath(text) {
		return
	}
	for _, guess := range c.guessPath(dir, text) {
		if c.guesses[guess] != nil || len(c.guesses) == mostGuesses {
			continue
		}
		if entries := list(guess); len(entries) > 0 && !slices.ContainsFunc(entries, isDistribution) {
			c.guesses[guess] = map[string]bool{}
			for _, entry := range entries {
				c.guesses[guess][strings.TrimSuffix(entry.Name(), ".py")] = true
			}
		}
	}
}

func changesPath(text string) bool {
	return strings.Contains(text, "sys.path") || strings.Contains(text, "addsitedir")
}

// importLines returns the lines that may import, each joined with those that continue it, and without comments.
func importLines(text string) (lines []string) {
	var joined strings.Builder
	inBrackets := false
	for line := range strings.Lines(text) {
		if joined.Len() == 0 && !strings.Contains(line, "import") {
			continue
		}
		line, _, _ = strings.Cut(line, "#")
		line, continued := strings.CutSuffix(strings.TrimSpace(line), "\\")
		joined.WriteString(line + " ")
		inBrackets = (inBrackets || strings.Contains(line, "import (") || strings.Contains(line, "import(")) && !strings.Contains(line, ")")
		if !continued && !inBrackets {
			lines = append(lines, joined.String())
			joined.Reset()
		}
	}
	return lines
}

// importedNames gives "a.b" for "from a import b", since b may be a module.
func importedNames(text string) (names []string) {
	for _, line := range importLines(text) {
		for _, found := range importStatement.FindAllStringSubmatch(line, -1) {
			from := found[1]
			if from != "" && !strings.HasSuffix(from, ".") {
				from += "."
			}
			for item := range strings.SplitSeq(found[2], ",") {
				if words := strings.Fields(strings.Trim(item, "() ")); len(words) > 0 {
					names = append(names, strings.TrimSuffix(from+words[0], ".*"))
				}
			}
		}
	}
	return names
}

// findModule copies a module, and the packages that it is in.
func (c *collector) findModule(dir, module string) {
	for name := range strings.SplitSeq(module, ".") {
		path := filepath.Join(dir, name)
		isFolder, known := c.tried[path]
		if !known {
			c.addModule(resolveFile("/", path+".py"))
			c.addModule(resolveFile(path, "__init__.py"))
			info, err := os.Stat(path)
			isFolder = err == nil && info.IsDir()
			c.tried[path] = isFolder
		}
		if !isFolder {
			return
		}
		dir = path
	}
}

// guessPath lists the folders that a text which changes sys.path may mean: those a little above it, and what its strings name from there.
func (c *collector) guessPath(dir, text string) (guesses []string) {
	const mostLiterals = 200
	literals := []string{"."}
	for line := range strings.Lines(text) {
		var parts []string
		for _, found := range pathLiteral.FindAllStringSubmatch(line, -1) {
			parts = append(parts, found[1])
		}
		// Those on a line about sys.path are the likeliest, and the rest may reach it through a variable.
		if len(parts) > 0 && changesPath(line) {
			literals = slices.Insert(literals, 0, append(parts, filepath.Join(parts...))...)
		} else if len(parts) > 0 && len(literals) < mostLiterals {
			literals = append(literals, filepath.Join(parts...))
		}
	}
	bases := []string{dir, filepath.Join(dir, ".."), filepath.Join(dir, "../.."), filepath.Join(dir, "../../.."), c.workdir}
	for _, literal := range literals[:min(len(literals), mostLiterals)] {
		if filepath.IsAbs(literal) {
			guesses = append(guesses, literal)
		}
		for _, base := range bases {
			guesses = append(guesses, filepath.Join(base, literal))
		}
	}
	slices.Sort(guesses)
	return slices.Compact(guesses)
}

// provides reports whether a guessed folder has the source of a module, or of a package that it is in.
func (c *collector) provides(dir, module string) bool {
	if first, _, _ := strings.Cut(module, "."); !c.guesses[dir][first] {
		return false
	}
	for name := range strings.SplitSeq(module, ".") {
		if hasAny(dir, name+".py", name+"/__init__.py") {
			return true
		}
		dir = filepath.Join(dir, name)
	}
	return false
}
