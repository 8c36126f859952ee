package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"
)

func printJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// say prints a line that may hold users' text.
func say(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, printable(fmt.Sprintf(format, args...)))
}

func printNotes(cmd *cobra.Command, notes ...string) {
	for _, note := range notes {
		say(cmd.ErrOrStderr(), "Note: %s.", note)
	}
}

// printable keeps users' text from steering the terminal.
func printable(s string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && r != '\t' && (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) {
			return unicode.ReplacementChar
		}
		return r
	}, s)
}

// printTable aligns a column to the right if its heading starts with ">".
func printTable(w io.Writer, headings []string, rows [][]any) {
	t := table.NewWriter()
	t.Style().Options, t.Style().Format.Header = table.OptionsNoBordersAndSeparators, text.FormatDefault
	t.Style().Box.PaddingLeft, t.Style().Box.PaddingRight = "", "  "
	t.SuppressTrailingSpaces()
	var header table.Row
	var columns []table.ColumnConfig
	for i, heading := range headings {
		align := text.AlignLeft
		if heading[0] == '>' {
			heading, align = heading[1:], text.AlignRight
		}
		header = append(header, heading)
		columns = append(columns, table.ColumnConfig{Number: i + 1, Align: align, AlignHeader: align})
	}
	t.AppendHeader(header)
	t.SetColumnConfigs(columns)
	for _, row := range rows {
		t.AppendRow(row)
	}
	say(w, "%s", t.Render())
}

// repeats lists values, and gives a long run as its value and its length.
func repeats[T comparable](values []T) string {
	var words []string
	for len(values) > 0 {
		run := 1
		for run < len(values) && values[run] == values[0] {
			run++
		}
		if run >= 4 {
			words, values = append(words, fmt.Sprintf("%v(×%d)", values[0], run)), values[run:]
		} else {
			words, values = append(words, fmt.Sprint(values[0])), values[1:]
		}
	}
	return strings.Join(words, " ")
}
