package importer

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
)

var (
	confPair    = regexp.MustCompile(`([A-Za-z]\w*)\s*\+?=(?:\s*"([^"]*)"|(\S+)|\s+([^\s=]+)(?:\s|$)|)`)
	confComment = regexp.MustCompile(`(^|[^\\])#.*`)
	confInclude = regexp.MustCompile(`(?i)^include\s+"?([^"\s]+)"?$`)
)

// setting is a line of Key=value pairs, as Slurm's configuration files and scontrol have.
type setting struct {
	record
	kind string // the first key
}

func newSetting(file *input.File, line int, text string) setting {
	s := setting{record: record{fields{}, file, line}}
	for _, pair := range confPair.FindAllStringSubmatch(text, -1) {
		key := strings.ToLower(pair[1])
		s.fields[key] = pair[2] + pair[3] + pair[4]
		s.kind = cmp.Or(s.kind, key)
	}
	return s
}

func (s setting) count(key string, fallback int) int { return s.cell(key).Int(fallback, 0, mostCount) }

// conf is one of Slurm's configuration files, with those that it includes.
type conf struct {
	*source
	settings     []setting
	files, bytes int
	missing      []string // the includes that were not found
	cluster      string   // what %c stands for in an include
}

const (
	deepestInclude = 10
	mostIncludes   = 1000
	mostSettings   = 1_000_000
)

func (c *conf) read(file *input.File, depth int) {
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
			c.take(file, start, joined.String(), depth)
			joined.Reset()
		}
	}
	c.take(file, start, joined.String(), depth)
}

func (c *conf) take(file *input.File, line int, text string, depth int) {
	if found := confInclude.FindStringSubmatch(strings.TrimSpace(text)); found != nil {
		c.include(file, strings.ReplaceAll(found[1], "%c", c.cluster), depth+1)
		return
	}
	s := newSetting(file, line, text)
	if s.kind == "clustername" {
		c.cluster = strings.ToLower(s.get(s.kind))
	}
	if len(c.settings) > mostSettings {
		s.refuse(fmt.Sprintf("more than the limit of %d lines", mostSettings), "describe a smaller cluster")
	} else if s.kind != "" {
		c.settings = append(c.settings, s)
	}
}

func (c *conf) include(from *input.File, pattern string, depth int) {
	if c.Beside == nil {
		c.missing = append(c.missing, pattern)
		return
	}
	files, err := c.Beside(from, pattern)
	from.Fail(err)
	if len(files) == 0 {
		c.missing = append(c.missing, pattern)
	}
	for _, file := range files {
		if from.Err() == nil {
			c.read(file, depth)
			from.Fail(file.Err())
		}
	}
}

// each visits the settings until one has a problem, which then is the main file's.
func (c *conf) each(visit func(setting)) {
	for i := 0; i < len(c.settings) && c.Err() == nil; i++ {
		visit(c.settings[i])
		c.Fail(c.settings[i].file.Err())
	}
}
