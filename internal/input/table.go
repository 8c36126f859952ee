package input

import (
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"
)

// headerWithin is how many lines of title may stand above a table's header.
const headerWithin = 20

// Row is one line of a table.
type Row struct {
	table *table
	cells []string
	Line  int
}

type table struct {
	file      *File
	header    []string
	delimiter rune
	marks     marks
	skipped   int // lines above the header
}

// Get returns the cell under a column, absent if the table has no such column.
func (r Row) Get(column string) Value {
	v := Value{file: r.table.file, name: column, line: r.Line, marks: r.table.marks}
	if i := slices.Index(r.table.header, column); i >= 0 {
		v.text = strings.TrimSpace(r.cells[i])
	}
	return v
}

// Rows reads a table separated by commas, semicolons or tabs, until its end or its first problem.
// Columns may come in any order and case. Titles, blank rows and repeats of the header are passed
// over. So are unknown columns, unless they look like a misspelling of an optional one.
func (f *File) Rows(required, optional []string) iter.Seq[Row] {
	return func(yield func(Row) bool) {
		lines := strings.SplitN(f.text, "\n", headerWithin+1)
		t := f.findHeader(lines[:min(len(lines), headerWithin)], required)
		t.checkHeader(required, optional)
		t.marks = marksOf(f.text, t.delimiter)
		reader := newCSV(strings.Join(lines[t.skipped+1:], "\n"), t.delimiter)
		for f.err == nil {
			row, ok := t.next(reader)
			if !ok || !yield(row) {
				return
			}
		}
	}
}

func newCSV(text string, delimiter rune) *csv.Reader {
	reader := csv.NewReader(strings.NewReader(text))
	reader.Comma, reader.FieldsPerRecord = delimiter, -1
	reader.TrimLeadingSpace = delimiter != '\t'
	return reader
}

// findHeader takes the line and delimiter that name the most required columns.
func (f *File) findHeader(lines, required []string) *table {
	best, most := &table{file: f, delimiter: ','}, 0
	for i, line := range lines {
		for _, delimiter := range ",;\t" {
			cells, _ := newCSV(line, delimiter).Read() // a title need not be valid CSV
			header, found := columnNames(cells), 0
			for _, name := range required {
				if slices.Contains(header, name) {
					found++
				}
			}
			if found > most {
				best, most = &table{file: f, header: header, delimiter: delimiter, skipped: i}, found
			}
		}
	}
	return best
}

func columnNames(cells []string) []string {
	names := make([]string, len(cells))
	for i, cell := range cells {
		names[i] = strings.Join(strings.Fields(strings.ToLower(strings.ReplaceAll(cell, "-", " "))), "_")
	}
	return names
}

func (t *table) checkHeader(required, optional []string) {
	line, known := t.skipped+1, slices.Concat(required, optional)
	absent := slices.DeleteFunc(slices.Clone(known), func(name string) bool { return slices.Contains(t.header, name) })
	for i, name := range t.header {
		if slices.Contains(known, name) {
			if slices.Index(t.header, name) < i {
				t.file.Refuse(line, "there are two columns named "+name, "remove or rename one")
			}
		} else if meant, ok := misspelling(name, absent); ok {
			t.file.Refuse(line, "unknown column "+Quote(name), fmt.Sprintf("did you mean %q?", meant))
		}
	}
	for _, name := range required {
		if slices.Contains(absent, name) {
			t.file.Refuse(line, "no column named "+name, "the header needs "+strings.Join(required, ", "))
		}
	}
}

func (t *table) next(reader *csv.Reader) (Row, bool) {
	for {
		cells, err := reader.Read()
		if err == io.EOF {
			return Row{}, false
		}
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			t.file.Refuse(t.skipped+1+bad.StartLine, bad.Err.Error(), "put the cell in quotes, and double each quote inside it")
			return Row{}, false
		}
		if isBlank(cells) || t.isHeader(cells) {
			continue
		}
		line, _ := reader.FieldPos(0)
		line += t.skipped + 1
		if len(cells) > len(t.header) && !isBlank(cells[len(t.header):]) {
			t.file.Refuse(line, fmt.Sprintf("%d cells under a header of %d", len(cells), len(t.header)),
				fmt.Sprintf("put quotes around a cell that contains %q", t.delimiter))
			return Row{}, false
		}
		// Spreadsheets drop empty cells at the end of a row.
		cells = append(cells, make([]string, max(0, len(t.header)-len(cells)))...)
		return Row{table: t, cells: cells, Line: line}, true
	}
}

func (t *table) isHeader(cells []string) bool {
	return len(cells) == len(t.header) && columnNames(cells[:1])[0] == t.header[0] && slices.Equal(columnNames(cells), t.header)
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}
