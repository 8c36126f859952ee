package importer

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/motley-scheduler/motley/internal/input"
)

// tree is one object that a tool printed as JSON or YAML. What it lacks reads as empty.
type tree struct{ value any }

// at follows keys, in any letter case.
func (t tree) at(keys ...string) tree {
	for _, key := range keys {
		fields, _ := t.value.(map[string]any)
		t.value = fields[key]
		if t.value != nil {
			continue
		}
		taken := ""
		for name, value := range fields {
			if strings.EqualFold(name, key) && name > taken {
				taken, t.value = name, value
			}
		}
	}
	return t
}

func (t tree) text() string {
	switch v := t.value.(type) {
	case nil, map[string]any, map[any]any, []any:
		return ""
	case float64:
		return strconv.FormatFloat(v, 'f', -1, 64)
	}
	return fmt.Sprint(t.value)
}

// list returns a list's items. Any other value is a list of one.
func (t tree) list() (items []tree) {
	values, isList := t.value.([]any)
	if !isList && t.value != nil {
		return []tree{t}
	}
	for _, value := range values {
		items = append(items, tree{value})
	}
	return items
}

func (t tree) texts() (items []string) {
	for _, item := range t.list() {
		items = append(items, item.text())
	}
	return items
}

// pairs returns a mapping's fields with their keys in lower case, or nil for any other value.
func (t tree) pairs() map[string]string {
	fields, ok := t.value.(map[string]any)
	if !ok {
		return nil
	}
	pairs := make(map[string]string, len(fields))
	for key, value := range fields {
		pairs[strings.ToLower(key)] = tree{value}.text()
	}
	return pairs
}

// isSmall refuses an object that is too large to be held as a tree, which is many times the size of its text.
func (s *source) isSmall(line, size int) bool {
	if size > input.DocumentLimit {
		s.Refuse(line, fmt.Sprintf("one object is larger than the limit of %d MiB", input.DocumentLimit>>20), "check that this is the file you meant")
	}
	return s.Err() == nil
}

// eachJSON visits the file's records or, where one is a list of kubectl's or Slurm's, its items.
func (s *source) eachJSON(visit func(tree)) {
	for line, record := range s.Records(JSONLimit) {
		var lists struct{ Items, Nodes, Sinfo json.RawMessage }
		_ = json.Unmarshal(record, &lists) // what is not an object has none
		for _, list := range []json.RawMessage{lists.Items, lists.Nodes, lists.Sinfo} {
			if bytes.HasPrefix(list, []byte{'['}) {
				record = list
			}
		}
		for _, item := range input.NewFile(s.Name, string(record)).Records(JSONLimit) {
			var t tree
			if !s.isSmall(line, len(item)) {
				return
			}
			_ = json.Unmarshal(item, &t.value) // it is valid, and a number out of range is left out
			visit(t)
		}
	}
}

// eachYAML visits the file's documents, and the items of a List. It parses a long List a few items at a time.
func (s *source) eachYAML(visit func(tree)) {
	const long = 1 << 20
	var piece strings.Builder
	var above int        // the lines before the piece
	var itemStart string // the indent and dash of a List's items
	var inItems, cutItems bool
	parse := func() {
		var t tree
		if !s.isSmall(above+1, piece.Len()) {
			return
		}
		if err := yaml.Unmarshal([]byte(piece.String()), &t.value); err != nil {
			s.RefuseYAML(err, above)
		}
		if items := t.at("items"); items.value != nil {
			t = items
		}
		for _, item := range t.list() {
			visit(item)
		}
		above += strings.Count(piece.String(), "\n")
		piece.Reset()
	}
	for line := range strings.Lines(s.Text()) {
		content := strings.TrimLeft(line, " ")
		if inItems && itemStart == "" && strings.HasPrefix(content, "- ") {
			itemStart = line[:len(line)-len(content)+2]
		}
		cut := strings.HasPrefix(line, "---")
		if itemStart != "" && strings.HasPrefix(line, itemStart) {
			cut = piece.Len() > long
			cutItems = cutItems || cut
		} else if cut || line == content && line[0] != '\n' && line[0] != '#' {
			cut = cut || cutItems
			itemStart = ""
			inItems = strings.TrimSpace(line) == "items:"
			cutItems = false
		}
		if cut {
			parse()
		}
		piece.WriteString(line)
	}
	parse()
}
