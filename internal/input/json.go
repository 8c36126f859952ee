package input

import (
	"bytes"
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
	// Validating first also bounds the nesting that jsonTree recurses through.
	if !json.Valid([]byte(text)) {
		text = quoteNonFinite(WithoutPrompts(text))
		if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
			f.refuseJSON(err, []byte(text), 1)
			return Value{file: f, name: "the file"}
		}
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

// refuseJSON records the parser's error about text that starts on this line. A decoder's own offset is not to be relied on.
func (f *File) refuseJSON(err error, text []byte, line int) {
	if again, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(text, new(json.RawMessage))); ok && again.Error() == err.Error() {
		line += bytes.Count(text[:max(0, again.Offset-1)], []byte{'\n'})
	}
	f.refuseLimit(err, line)
	f.Halt(line, "not valid JSON: "+err.Error(), "look for a missing or extra comma, quote or bracket")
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
		node.Tag, node.Value = "!!null", "null"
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
