package e2e

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// block is a fenced block of a page, with the comment on the line above it: <!-- mark: argument -->.
type block struct {
	line                           int
	language, mark, argument, text string
}

type page struct {
	path   string // from the checkout
	blocks []block
	prose  []string // its lines, with those of blocks left empty
}

var markLine = regexp.MustCompile(`^<!-- (\w+):? *(.*?) *-->$`)

func parsePage(path, text string) page {
	p := page{path: path}
	var open *block
	var closer, indent, above string
	for i, line := range strings.Split(text, "\n") {
		trimmed, prose := strings.TrimSpace(line), ""
		switch {
		case open != nil && trimmed == closer:
			p.blocks, open = append(p.blocks, *open), nil
		case open != nil:
			open.text += strings.TrimPrefix(line, indent) + "\n"
		case trimmed == "<!-- setup":
			open, closer, indent = &block{line: i + 1, language: "sh"}, "-->", ""
		case strings.HasPrefix(trimmed, "```"):
			open, closer, indent = &block{line: i + 1, language: trimmed[3:]}, "```", line[:len(line)-len(strings.TrimLeft(line, " \t"))]
			if mark := markLine.FindStringSubmatch(above); mark != nil {
				open.mark, open.argument = mark[1], mark[2]
			}
		default:
			prose = line
		}
		p.prose, above = append(p.prose, prose), trimmed
	}
	return p
}

// filesUnder lists the checkout's files that have one of the extensions.
func filesUnder(roots []string, extensions ...string) (paths []string) {
	for _, root := range roots {
		must(0, fs.WalkDir(os.DirFS(checkout), root, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() && (entry.Name()[0] == '.' || path == "python/build") {
				return fs.SkipDir
			} else if slices.Contains(extensions, filepath.Ext(path)) {
				paths = append(paths, path)
			}
			return err
		}))
	}
	return paths
}

func manual() (pages []page) {
	for _, path := range filesUnder([]string{"README.md", "CHANGELOG.md", "docs", "deploy", "examples"}, ".md") {
		pages = append(pages, parsePage(path, read(checkout, path)))
	}
	return pages
}

var (
	heading     = regexp.MustCompile(`^#+ (.*)`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	pageInCode  = regexp.MustCompile(`\bdocs/[\w/-]+\.md(#[\w-]+)?`)
)

// leadsSomewhere checks a path from the checkout, and any anchor by the rule of GitHub's headings.
func leadsSomewhere(target string) bool {
	path, anchor, _ := strings.Cut(target, "#")
	if anchor == "" {
		return exists(checkout, path)()
	}
	return slices.ContainsFunc(parsePage(path, read(checkout, path)).prose, func(line string) bool {
		title := heading.FindStringSubmatch(line)
		return title != nil && strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == anchor
	})
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	linked := map[string]bool{"README.md": true}
	for _, p := range manual() {
		for i, line := range p.prose {
			for _, match := range link.FindAllStringSubmatch(line, -1) {
				target := filepath.Join(filepath.Dir(p.path), match[1])
				if match[1][0] == '#' {
					target = p.path + match[1]
				}
				path, _, _ := strings.Cut(target, "#")
				linked[path] = linked[path] || path != p.path
				if !strings.Contains(match[1], "://") && !leadsSomewhere(target) {
					t.Errorf("%s:%d: the link %s leads nowhere", p.path, i+1, match[1])
				}
			}
		}
	}
	for _, path := range filesUnder([]string{"docs"}, ".md") {
		if !linked[path] {
			t.Errorf("no other page links to %s", path)
		}
	}
	for _, path := range filesUnder([]string{"cmd", "deploy", "examples", "internal", "python"}, ".go", ".py", ".yaml", ".js", ".html", ".txt") {
		for _, target := range pageInCode.FindAllString(read(checkout, path), -1) {
			if !leadsSomewhere(target) {
				t.Errorf("%s names %s, which does not exist", path, target)
			}
		}
	}
}
