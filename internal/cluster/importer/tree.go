package importer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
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

func refuseObjectSize(file *input.File, line int) {
	file.Refuse(line, fmt.Sprintf("one object is larger than the limit of %d MiB", input.DocumentLimit>>20), "check that this is the file you meant")
}

// jsonObjects yields the jsonItems of each JSON value in the file.
// Only one is held as a tree at a time, since trees are many times the size of their text.
func jsonObjects(file *input.File, keys ...string) iter.Seq[tree] {
	return func(yield func(tree) bool) {
		text := file.Text()
		for decoder := json.NewDecoder(strings.NewReader(text)); file.Err() == nil; {
			var raw json.RawMessage
			switch err := decoder.Decode(&raw); {
			case errors.Is(err, io.EOF):
				return
			case errors.Is(err, io.ErrUnexpectedEOF):
				file.Refuse(strings.Count(text, "\n")+1, "the JSON ends too soon", "save all of the command's output")
				return
			case err != nil:
				file.RefuseJSON(err, text)
				return
			}
			for item := range jsonItems(raw, keys) {
				var t tree
				if len(item) > input.DocumentLimit {
					refuseObjectSize(file, 0)
				} else if err := json.Unmarshal(item, &t.value); err != nil {
					file.RefuseJSON(err, "")
				}
				if file.Err() != nil || !yield(t) {
					return
				}
			}
		}
	}
}

// jsonItems yields the items of an array, or of the array under one of the keys, or else the value itself. The JSON must be valid.
func jsonItems(raw json.RawMessage, keys []string) iter.Seq[json.RawMessage] {
	return func(yield func(json.RawMessage) bool) {
		decoder := json.NewDecoder(bytes.NewReader(raw))
		token, _ := decoder.Token()
		for token == json.Delim('{') && decoder.More() {
			key, _ := decoder.Token()
			if slices.Contains(keys, strings.ToLower(fmt.Sprint(key))) {
				token, _ = decoder.Token()
				break
			}
			_ = decoder.Decode(new(json.RawMessage))
		}
		if token != json.Delim('[') {
			yield(raw)
			return
		}
		for decoder.More() {
			var item json.RawMessage
			if decoder.Decode(&item) != nil || !yield(item) {
				return
			}
		}
	}
}

// yamlObjects is jsonObjects for YAML documents, and the items of a List.
func yamlObjects(file *input.File) iter.Seq[tree] {
	return func(yield func(tree) bool) {
		for above, piece := range yamlPieces(file.Text()) {
			var t tree
			if len(piece) > input.DocumentLimit {
				refuseObjectSize(file, above+1)
			} else if err := yaml.Unmarshal([]byte(piece), &t.value); err != nil {
				file.RefuseYAML(err, above)
			}
			if items := t.at("items"); items.value != nil {
				t = items
			}
			for _, item := range t.list() {
				if file.Err() == nil && !yield(item) {
					return
				}
			}
			if file.Err() != nil {
				return
			}
		}
	}
}

// yamlPieces cuts YAML between documents and, in a long List, between items. It yields each with the number of lines above it.
func yamlPieces(text string) iter.Seq2[int, string] {
	const long = 1 << 20
	return func(yield func(int, string) bool) {
		var start, above int   // the piece's offset, and the lines before it
		var offset, number int // the same for the line
		var itemStart string   // the indent and dash of a List's items
		var inItems, cutItems bool
		for line := range strings.Lines(text) {
			content := strings.TrimLeft(line, " ")
			if inItems && itemStart == "" && strings.HasPrefix(content, "- ") {
				itemStart = line[:len(line)-len(content)+2]
			}
			cut := strings.HasPrefix(line, "---")
			if inItems && itemStart != "" && strings.HasPrefix(line, itemStart) {
				cut = offset-start > long
				cutItems = cutItems || cut
			} else if cut || line == content && line[0] != '\n' && line[0] != '#' {
				cut = cut || cutItems
				itemStart = ""
				inItems = strings.TrimSpace(line) == "items:"
				cutItems = false
			}
			if cut {
				if !yield(above, text[start:offset]) {
					return
				}
				start, above = offset, number
			}
			offset += len(line)
			number++
		}
		yield(above, text[start:])
	}
}
