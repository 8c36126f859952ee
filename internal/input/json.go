package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// JSON returns the root of a JSON file, to be read like a YAML one.
func (f *File) JSON() Value {
	text := f.text
	if !json.Valid([]byte(text)) {
		text = quoteNonFinite(text)
	}
	// Validating first also bounds the nesting that jsonTree recurses through.
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		f.RefuseJSON(err, text)
		return Value{file: f, name: "the file"}
	}
	tree := jsonTree{text: text, decoder: json.NewDecoder(strings.NewReader(text)), line: 1}
	tree.decoder.UseNumber()
	return f.valueOf("the file", tree.node())
}

var stringOrNonFinite = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN`)

// quoteNonFinite makes strings of the numbers that Python writes and JSON lacks, which some models' configs have.
func quoteNonFinite(text string) string {
	return stringOrNonFinite.ReplaceAllStringFunc(text, func(found string) string {
		if found[0] == '"' {
			return found
		}
		return `"` + found + `"`
	})
}

// RefuseJSON records the JSON parser's error about the file's text.
func (f *File) RefuseJSON(err error, text string) {
	line := 0
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		line = 1 + strings.Count(text[:min(int64(len(text)), max(0, syntax.Offset-1))], "\n")
	}
	f.refuseLimit(err, line)
	f.Refuse(line, "not valid JSON: "+err.Error(), "look for a missing or extra comma, quote or bracket")
}

// jsonTree turns valid JSON into YAML's nodes, which carry line numbers.
type jsonTree struct {
	text    string
	decoder *json.Decoder
	line    int
	counted int64 // bytes whose lines are counted
}

func (t *jsonTree) token() json.Token {
	token, _ := t.decoder.Token() // the text is known to be valid
	t.line += strings.Count(t.text[t.counted:t.decoder.InputOffset()], "\n")
	t.counted = t.decoder.InputOffset()
	return token
}

func (t *jsonTree) node() *yaml.Node {
	token := t.token()
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: t.line}
	switch token {
	case nil:
		node.Tag = "!!null"
		return node
	case json.Delim('{'):
		node.Kind = yaml.MappingNode
	case json.Delim('['):
		node.Kind = yaml.SequenceNode
	default:
		node.Value = fmt.Sprint(token)
		return node
	}
	for t.decoder.More() {
		node.Content = append(node.Content, t.node())
	}
	t.token()
	return node
}

// Document returns the root of a file that is JSON if it is named or begins as such, and YAML otherwise.
func (f *File) Document() Value {
	if f.namedJSON() || jsonStart.MatchString(f.text) {
		return f.JSON()
	}
	return f.YAML()
}

func (f *File) namedJSON() bool { return strings.HasSuffix(strings.ToLower(f.Name), ".json") }

var jsonStart = regexp.MustCompile(`^\s*\{\s*"`)

var documentStart = regexp.MustCompile(`(?m)\A\s*[{\[]|(?:\A\s*|^)["']?[\w-]+["']? ?:(?:\s|$)`)

// IsDocument reports whether the file looks like YAML or JSON, valid or not.
func (f *File) IsDocument() bool { return f.namedJSON() || documentStart.MatchString(f.text) }
