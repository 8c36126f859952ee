package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"
)

var yamlLine = regexp.MustCompile(`^yaml: (?:line (\d+): )?`)

// Limits on a document. The YAML and JSON parsers have the same limit on nesting.
const (
	deepest      = 10_000
	mostExpanded = 2 * DocumentLimit // bytes of values, with each alias written out
)

const aliasFix = "look for an alias that repeats much, or that is inside its own anchor"

// YAML returns the root of the file's one YAML document.
func (f *File) YAML() Value {
	if json.Valid([]byte(f.text)) { // YAML lacks JSON's escapes for emoji, and takes some characters for line breaks
		return f.JSON()
	}
	decoder := yaml.NewDecoder(strings.NewReader(WithoutPrompts(f.text)))
	root := Value{file: f, name: "the file"}
	for {
		var document yaml.Node
		budget := mostExpanded
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return root
		case err != nil:
			f.RefuseYAML(err, 0)
			return root
		case !fits(&document, 0, &budget):
			f.Refuse(0, fmt.Sprintf("its aliases expand past the limit of %d MiB or %d levels", mostExpanded>>20, deepest), aliasFix)
			return root
		}
		next := f.valueOf(root.name, document.Content[0])
		switch {
		case next.Present() && root.Present():
			next.Refuse("a second YAML document starts here", "put it in a file of its own")
		case next.Present():
			root = next
		}
	}
}

// fits subtracts a node's size, with its aliases written out, from a budget of bytes, and reports whether that was enough.
func fits(node *yaml.Node, depth int, budget *int) bool {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	*budget -= 1 + len(node.Value)
	return *budget >= 0 && depth <= deepest &&
		!slices.ContainsFunc(node.Content, func(inner *yaml.Node) bool { return !fits(inner, depth+1, budget) })
}

// refuseLimit puts a parser's error in plain words, if it is about one of that parser's limits.
func (f *File) refuseLimit(err error, line int) {
	if strings.Contains(err.Error(), "exceeded max depth") {
		f.Halt(line, fmt.Sprintf("nested deeper than the limit of %d levels", deepest), "check that this is the file you meant")
	} else if strings.Contains(err.Error(), "excessive aliasing") {
		f.Halt(line, "its aliases expand past the limit of 100 times its own values", aliasFix)
	}
}

// RefuseYAML records the YAML parser's error about a part of the file that has this many lines above it.
func (f *File) RefuseYAML(err error, above int) {
	line := 0
	if found := yamlLine.FindStringSubmatch(err.Error()); found != nil {
		line, _ = strconv.Atoi(found[1]) // no line number leaves 0
	}
	f.refuseLimit(err, above+line)
	if before, _, found := strings.Cut(f.text, "\u00a0"); found && strings.Count(before, "\n") < above+line {
		f.Refuse(1+strings.Count(before, "\n"), "not valid YAML, and this line has a no-break space, as text from a web page may", "type an ordinary space in its place")
	}
	f.Refuse(above+line, "not valid YAML: "+yamlLine.ReplaceAllString(err.Error(), ""),
		`indent with spaces, close every bracket and quote, and quote text that contains ": "`)
}

func (f *File) valueOf(name string, node *yaml.Node) Value {
	v := Value{file: f, name: name, line: node.Line}
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	switch {
	case node.Kind != yaml.ScalarNode:
		v.node = node
	case node.Tag == "!!null":
		v.null = node.Value
	default:
		v.text = node.Value
	}
	return v
}

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.node != nil && v.node.Kind == yaml.SequenceNode }

// IsMapping reports whether the value has named fields.
func (v Value) IsMapping() bool { return v.node != nil && v.node.Kind == yaml.MappingNode }

// List returns a list's items. Any other value that is present is a list of one.
func (v Value) List() []Value {
	if !v.IsList() {
		if v.Present() {
			return []Value{v}
		}
		return nil
	}
	items := make([]Value, len(v.node.Content))
	for i, item := range v.node.Content {
		items[i] = v.file.valueOf("an item of "+v.name, item)
	}
	return items
}

// Fields is a mapping from names to values.
type Fields struct {
	parent Value
	// Names lists the fields in the order written.
	Names  []string
	values map[string]Value
	spelt  map[string]string // the names that are not written in lower case, by their plain form
}

// plainName is how Motley would write a field's name: "Global-Batch" is global_batch.
func plainName(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '-' || r == ' ' {
			return '_'
		}
		return unicode.ToLower(r)
	}, strings.TrimSpace(name))
}

// Get returns the named field, which may be absent, or written in another letter case.
func (m Fields) Get(name string) Value {
	if v, ok := m.values[name]; ok {
		return v
	}
	if written, ok := m.spelt[name]; ok {
		return m.values[written]
	}
	return Value{file: m.parent.file, name: name, line: m.parent.line}
}

// Fields reads a mapping. If known names are given, any other is refused with a suggestion.
func (v Value) Fields(known ...string) Fields {
	fields := Fields{parent: v, values: map[string]Value{}, spelt: map[string]string{}}
	if !v.IsMapping() {
		if v.Present() {
			v.Refuse(v.name+" must be a set of named fields", `write each on its own line as "name: value"`)
		}
		return fields
	}
	var merged *yaml.Node
	for pair := range slices.Chunk(v.node.Content, 2) {
		if pair[0].Tag == "!!merge" {
			merged = pair[1]
			continue
		}
		fields.add(pair[0], pair[1], known)
	}
	if merged != nil {
		fields.inherit(v.file.valueOf("<<", merged), known)
	}
	return fields
}

func (m *Fields) add(key, value *yaml.Node, known []string) {
	file, name := m.parent.file, knownAs(key.Value, known)
	if file.err != nil {
		return
	}
	if len(known) > 0 && !slices.Contains(known, name) {
		file.Refuse(key.Line, "unknown field "+Quote(name), Suggest(name, known))
	}
	if first, ok := m.values[name]; ok {
		file.Refuse(key.Line, fmt.Sprintf("%s is already given on line %d", Quote(name), first.line), "keep one of them")
	}
	field := file.valueOf(name, value)
	if !field.IsMapping() {
		field.line = key.Line
	}
	m.Names = append(m.Names, name)
	m.values[name] = field
	if plain := plainName(name); plain != name {
		m.spelt[plain] = name
	}
}

func knownAs(name string, known []string) string {
	if plain := plainName(name); !slices.Contains(known, name) && slices.Contains(known, plain) {
		return plain
	}
	return name
}

// inherit takes the fields of YAML's "<<: *anchor" that the mapping does not set itself.
func (m *Fields) inherit(from Value, known []string) {
	if !from.IsMapping() {
		from.Refuse("<< must name one set of fields", "write it as <<: *anchor")
		return
	}
	for pair := range slices.Chunk(from.node.Content, 2) {
		if pair[0].Tag == "!!merge" {
			from.Refuse("<< names fields that use << themselves", "write those fields out")
		} else if _, own := m.values[knownAs(pair[0].Value, known)]; !own {
			m.add(pair[0], pair[1], known)
		}
	}
}
