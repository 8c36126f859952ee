package input

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"strings"
)

// Records yields the items of a JSON array, or JSON values that follow one another, each with its first line.
func (f *File) Records() iter.Seq2[int, json.RawMessage] {
	return func(yield func(int, json.RawMessage) bool) {
		source := &recordReader{file: f}
		decoder := json.NewDecoder(source)
		inArray := strings.HasPrefix(strings.TrimSpace(f.text), "[")
		var ahead bytes.Buffer
		// line returns where the decoder is, or where it will be once it has passed these characters.
		line := func(passing string) int {
			ahead.Reset()
			_, _ = ahead.ReadFrom(decoder.Buffered()) // from memory
			return 1 + source.lines - bytes.Count(bytes.TrimLeft(ahead.Bytes(), passing), []byte{'\n'})
		}
		var err error
		if inArray {
			_, err = decoder.Token()
		}
		for err == nil && f.err == nil && decoder.More() {
			var record json.RawMessage
			err = decoder.Decode(&record)
			if err == nil && !yield(line("")-bytes.Count(record, []byte{'\n'}), record) {
				return
			}
			source.unended = 0
		}
		if err == nil && f.err == nil {
			err = endOfRecords(decoder, inArray)
		}
		if _, bad := errors.AsType[*json.SyntaxError](err); bad {
			f.Halt(line(", \t\n"), "the record from here on is not valid JSON: "+err.Error(), "look for a missing or extra comma, quote or bracket")
		} else if err != nil {
			f.failRead(line(""), err)
		}
	}
}

func endOfRecords(decoder *json.Decoder, inArray bool) error {
	if inArray {
		if _, err := decoder.Token(); err != nil {
			return err
		}
	}
	_, err := decoder.Token()
	switch err {
	case io.EOF:
		return nil
	case nil:
		return &Error{Cause: "more follows the end of the list", Fix: "join the lists into one"}
	}
	return err
}
