package input

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Limits on a Stream.
const (
	StreamLimit = 8 << 30 // bytes, once expanded
	RecordLimit = 1 << 20 // bytes in one row or record
	// Past TableLimit, gzip may expand to this many times its size. Job logs expand 5 to 30 times.
	mostExpansion = 200
)

// streamStart is how much of a Stream is read to find its format, header and decimal mark.
const streamStart = 256 << 10

// Read reads a whole file of up to limit bytes.
func Read(name string, r io.Reader, limit int) (*File, error) {
	file, err := Stream(name, r)
	if err != nil {
		return nil, err
	}
	return file, file.Whole(limit)
}

// Stream reads only the start of a file, which need not fit in memory. Its rows or records can be read once.
// The file may be gzipped, and is UTF-8 unless a byte-order mark says UTF-16. Bytes that are not valid
// become U+FFFD, which is refused only in a value that is used.
func Stream(name string, r io.Reader) (*File, error) {
	file := &File{Name: name}
	packed := &limiter{Reader: r}
	raw := bufio.NewReader(packed)
	var source io.Reader = raw
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		expanded, err := gzip.NewReader(raw)
		if err != nil {
			file.failRead(0, err)
			return nil, file.err
		}
		source = &limiter{Reader: expanded, packed: packed}
	}
	file.rest = transform.NewReader(source, transform.Chain(unicode.BOMOverride(unicode.UTF8.NewDecoder()), &unixLineEnds{}))
	file.readAhead(streamStart)
	return file, file.err
}

// Whole reads the rest of a Stream, so that Text is all of it.
func (f *File) Whole(limit int) error {
	f.readAhead(limit + 1)
	if len(f.text) > limit {
		f.Refuse(0, fmt.Sprintf("larger than the limit of %d MiB", limit>>20), "check that this is the file you meant")
	}
	return f.err
}

// readAhead extends Text to this many bytes, or to the end of the file.
func (f *File) readAhead(size int) {
	var text strings.Builder
	text.WriteString(f.text)
	if _, err := io.Copy(&text, io.LimitReader(f.rest, int64(size-len(f.text)))); err != nil {
		f.failRead(0, err)
	}
	f.text = text.String()
	if strings.ContainsRune(f.text, 0) {
		f.Halt(0, "not a text file, or UTF-16 with no byte-order mark", "save it as CSV or other text in UTF-8, or unpack it if it is an archive")
	}
}

// failRead halts the file with an error from one of the readers below.
func (f *File) failRead(line int, err error) {
	if refusal, ok := errors.AsType[*Error](err); ok {
		f.Halt(line, refusal.Cause, refusal.Fix)
	} else {
		f.Halt(line, "cannot be read to its end: "+err.Error(), "give a whole, readable file")
	}
}

// unixLineEnds turns CRLF and CR into LF.
type unixLineEnds struct{ afterReturn bool }

func (u *unixLineEnds) Reset() { u.afterReturn = false }

func (u *unixLineEnds) Transform(dst, src []byte, _ bool) (written, read int, err error) {
	out := dst[:0]
	for i, b := range src {
		switch {
		case len(out) == len(dst):
			return len(out), i, transform.ErrShortDst
		case b == '\r':
			out = append(out, '\n')
		case b != '\n' || !u.afterReturn:
			out = append(out, b)
		}
		u.afterReturn = b == '\r'
	}
	return len(out), len(src), nil
}

// limiter ends a stream that is too long, or that has expanded from too little.
type limiter struct {
	io.Reader
	bytes  int64
	packed *limiter // what it is expanded from, if anything
}

func (l *limiter) Read(p []byte) (int, error) {
	switch {
	case l.bytes > StreamLimit:
		return 0, &Error{Cause: fmt.Sprintf("larger than the limit of %d GiB", StreamLimit>>30), Fix: "give a shorter period"}
	case l.packed != nil && l.bytes > max(TableLimit, mostExpansion*l.packed.bytes):
		return 0, &Error{Cause: fmt.Sprintf("it expands to over the limit of %d times its size", mostExpansion), Fix: "if it is the file you meant, unpack it first"}
	}
	n, err := l.Reader.Read(p)
	l.bytes += int64(n)
	return n, err
}

// recordReader reads a file's text and then its rest, and fails if a record does not end.
type recordReader struct {
	file    *File
	limit   int // bytes in a record
	offset  int // in the file's text
	unended int // bytes read since a record last ended
	lines   int
}

func (r *recordReader) Read(p []byte) (n int, err error) {
	if r.unended > r.limit {
		return 0, &Error{Cause: fmt.Sprintf("a row or record is longer than the limit of %d MiB", r.limit>>20), Fix: "look for a quote or bracket that is not closed"}
	}
	p = p[:min(len(p), 4096)]
	n = copy(p, r.file.text[r.offset:])
	r.offset += n
	if n == 0 {
		n, err = r.file.rest.Read(p)
	}
	r.unended += n
	r.lines += bytes.Count(p[:n], []byte{'\n'})
	return n, err
}
