package importer

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
)

// setting is a line of one of Slurm's configuration files. Its keys are in lower case.
type setting struct {
	file   *input.File
	line   int
	kind   string // the first key
	values map[string]string
}

func (s setting) refuse(cause, fix string) { s.file.Refuse(s.line, cause, fix) }

// count reads a whole number.
func (s setting) count(key string, fallback int) int {
	return s.file.Cell(key, s.values[key], s.line).Int(fallback, 0, mostCount)
}

var (
	confPair    = regexp.MustCompile(`([A-Za-z]\w*)\s*\+?=(?:\s*"([^"]*)"|(\S+)|\s+([^\s=]+)(?:\s|$)|)`)
	confComment = regexp.MustCompile(`(^|[^\\])#.*`)
	confInclude = regexp.MustCompile(`(?i)^include\s+"?([^"\s]+)"?$`)
)

// confReader reads a configuration with the files that it includes.
type confReader struct {
	Reader
	settings []setting
	files    int
	bytes    int
	missing  []string // the includes that were not found
	cluster  string   // what %c stands for in an include
}

const (
	deepestInclude = 10
	mostIncludes   = 1000
	mostSettings   = 1_000_000
)

func (c *confReader) read(file *input.File, depth int) {
	var joined strings.Builder
	start := 0
	c.files++
	c.bytes += len(file.Text())
	if depth > deepestInclude || c.files > mostIncludes || c.bytes > input.TableLimit {
		file.Refuse(0, fmt.Sprintf("Include goes past the limit of %d levels, %d files or %d MiB", deepestInclude, mostIncludes, input.TableLimit>>20),
			"look for a file that includes itself")
	}
	for number, line := range lines(file) {
		if strings.Contains(line, "#") {
			line = confComment.ReplaceAllString(line, "$1")
		}
		if joined.Len() == 0 {
			start = number
		}
		line, continued := strings.CutSuffix(strings.TrimRight(line, " \t"), `\`)
		joined.WriteString(line)
		if !continued {
			c.take(setting{file: file, line: start}, strings.TrimSpace(joined.String()), depth)
			joined.Reset()
		}
	}
	c.take(setting{file: file, line: start}, strings.TrimSpace(joined.String()), depth)
}

func (c *confReader) take(s setting, text string, depth int) {
	if found := confInclude.FindStringSubmatch(text); found != nil {
		if path := strings.ReplaceAll(found[1], "%c", c.cluster); !c.include(s.file, path, depth+1) {
			c.missing = append(c.missing, path)
		}
		return
	}
	s.values = map[string]string{}
	for _, pair := range confPair.FindAllStringSubmatch(text, -1) {
		key := strings.ToLower(pair[1])
		s.values[key] = pair[2] + pair[3] + pair[4]
		if s.kind == "" {
			s.kind = key
		}
	}
	if s.kind == "clustername" {
		c.cluster = strings.ToLower(s.values[s.kind])
	}
	if len(c.settings) > mostSettings {
		s.refuse(fmt.Sprintf("more than the limit of %d lines", mostSettings), "describe a smaller cluster")
	} else if s.kind != "" {
		c.settings = append(c.settings, s)
	}
}

// include reports whether it found any file.
func (c *confReader) include(from *input.File, pattern string, depth int) bool {
	if c.Beside == nil {
		return false
	}
	files, err := c.Beside(from, pattern)
	from.Fail(err)
	for _, file := range files {
		if from.Err() == nil {
			c.read(file, depth)
			from.Fail(file.Err())
		}
	}
	return len(files) > 0
}
