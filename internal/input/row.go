package input

import (
	"bufio"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"iter"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/units"
)

// Row is one line of a table.
type Row struct {
	table  *Table
	cells  []string
	broken error // why it could not be split into cells
	Line   int
}

// Get returns the cell under a column, absent if the table has no such column.
func (r Row) Get(column string) Value {
	v := Value{file: r.table.file, name: column, line: r.Line, table: r.table}
	// Spreadsheets drop empty cells at the end of a row.
	if i := slices.Index(r.table.header, column); i >= 0 && i < len(r.cells) && column != "" {
		v.text = strings.TrimSpace(r.cells[i])
	}
	return v
}

// Fits reports whether the row's cells line up with the header, and refuses it if not.
func (r Row) Fits() bool {
	t := r.table
	switch extra := len(r.cells) - len(t.header); {
	case r.broken != nil:
		t.file.Refuse(r.Line, r.broken.Error(), "put the cell in quotes, and double each quote inside it")
	case extra > 0 && !t.quoted:
		t.file.Refuse(r.Line, r.miscount(), fmt.Sprintf("leave out the columns whose text contains %q", t.delimiter))
	case extra > 0 && !isBlank(r.cells[len(t.header):]):
		t.file.Refuse(r.Line, r.miscount(), fmt.Sprintf("put quotes around a cell that contains %q", t.delimiter))
	case r.IsShort():
		t.file.Refuse(r.Line, r.miscount(), "look for a row that is cut short")
	default:
		return true
	}
	return false
}

func (r Row) miscount() string {
	return fmt.Sprintf("%s under a header of %d", units.Plural(len(r.cells), "cell"), len(r.table.header))
}

// IsShort reports whether the row lacks cells. In CSV it never does, since spreadsheets drop empty cells at the end.
func (r Row) IsShort() bool {
	return !r.table.quoted && len(r.cells) < len(r.table.header) && !isBlank(r.table.header[len(r.cells):])
}

// IsTotals reports whether the row is labelled as a spreadsheet's sums of the others.
func (r Row) IsTotals() bool {
	i := slices.IndexFunc(r.cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
	return i >= 0 && slices.Contains([]string{"total", "totals", "grand total", "subtotal"}, strings.ToLower(strings.Trim(r.cells[i], " :")))
}

// Width returns the number of the row's cells, up to its last that has text.
func (r Row) Width() int {
	width := len(r.cells)
	for width > 0 && strings.TrimSpace(r.cells[width-1]) == "" {
		width--
	}
	return width
}

// Continued joins a row that a line break in its last cell has split. That cell keeps only its first line.
func (r Row) Continued(next Row) Row {
	r.cells = slices.Concat(r.cells, next.cells[1:])
	return r
}

// Joined puts the row's surplus cells back into a column whose text holds the delimiter. It reports whether it could.
func (r Row) Joined(column string) (Row, bool) {
	i := slices.Index(r.table.header, column)
	extra := len(r.cells) - len(r.table.header)
	if i < 0 || extra <= 0 || column == "" {
		return r, false
	}
	r.cells = slices.Concat(r.cells[:i], []string{strings.Join(r.cells[i:i+extra+1], string(r.table.delimiter))}, r.cells[i+extra+1:])
	return r, true
}

// Rows yields each row that is not blank or the header again, until the file has a problem. The caller checks Fits.
func (t *Table) Rows() iter.Seq[Row] {
	return func(yield func(Row) bool) {
		s := &scanner{Table: t, source: &recordReader{file: t.file, offset: t.offset}, at: t.line}
		s.plain = bufio.NewReader(s.source)
		if t.quoted {
			s.csv = newCSV(s.plain, t.delimiter)
		}
		for t.file.err == nil {
			if row, ok := s.next(); !ok || !yield(row) {
				return
			}
		}
	}
}

// scanner splits a table's text into rows.
type scanner struct {
	*Table
	source *recordReader
	plain  *bufio.Reader
	csv    *csv.Reader // nil if nothing is quoted
	at     int         // the line of the last row read
}

func newCSV(r io.Reader, delimiter rune) *csv.Reader {
	reader := csv.NewReader(r)
	reader.Comma = delimiter
	reader.FieldsPerRecord = -1
	reader.TrimLeadingSpace = delimiter != '\t'
	return reader
}

func (s *scanner) next() (Row, bool) {
	s.source.unended = 0
	for {
		cells, err := s.split()
		bad, malformed := errors.AsType[*csv.ParseError](err)
		switch {
		case errors.Is(err, io.EOF):
			return Row{}, false
		case malformed && bad.Line > bad.StartLine: // an open quote has swallowed other rows
			s.file.Halt(s.line+bad.StartLine, bad.Err.Error(), "put the cell in quotes, and double each quote inside it")
			return Row{}, false
		case malformed:
			return Row{table: s.Table, broken: bad.Err, Line: s.line + bad.StartLine}, true
		case err != nil:
			s.file.failRead(s.at+1, err)
			return Row{}, false
		case !isBlank(cells) && !s.isHeader(cells):
			return Row{table: s.Table, cells: cells, Line: s.at}, true
		}
	}
}

func (s *scanner) split() ([]string, error) {
	if s.csv != nil {
		cells, err := s.csv.Read()
		if err == nil {
			line, _ := s.csv.FieldPos(0)
			s.at = s.line + line
		}
		return cells, err
	}
	line, err := s.plain.ReadString('\n')
	if err != nil && (err != io.EOF || line == "") {
		return nil, err
	}
	s.at++
	return strings.Split(line, string(s.delimiter)), nil
}

func (t *Table) isHeader(cells []string) bool {
	return len(cells) == len(t.header) && columnNames(cells[:1])[0] == t.header[0] && slices.Equal(columnNames(cells), t.header)
}

func isBlank(cells []string) bool {
	return !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" })
}
