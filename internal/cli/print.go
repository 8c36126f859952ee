package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode"

	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/spf13/cobra"
)

// output is where a command prints, and whether it prints JSON.
type output struct {
	cmd  *cobra.Command
	json bool
}

// attach gives the command the flag --json.
func (o *output) attach(cmd *cobra.Command) {
	o.cmd = cmd
	cmd.Flags().BoolVar(&o.json, "json", false, "print JSON")
}

// show returns err if there is one. Otherwise it prints the reply as JSON if that was asked for, or else calls forPeople.
func (o *output) show(reply any, err error, forPeople func()) error {
	if err != nil {
		return err
	}
	if o.json {
		return printJSON(o.cmd.OutOrStdout(), reply)
	}
	forPeople()
	return nil
}

func (o *output) say(format string, args ...any) { say(o.cmd.OutOrStdout(), format, args...) }

// note prints on standard error.
func (o *output) note(format string, args ...any) { say(o.cmd.ErrOrStderr(), format, args...) }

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

// table aligns a column to the right if its heading starts with ">".
func (o *output) table(headings []string, rows [][]any) {
	t := table.NewWriter()
	t.Style().Options = table.OptionsNoBordersAndSeparators
	t.Style().Format.Header = text.FormatDefault
	t.Style().Box.PaddingLeft, t.Style().Box.PaddingRight = "", "  "
	t.SuppressTrailingSpaces()
	var header table.Row
	var columns []table.ColumnConfig
	for i, heading := range headings {
		align := text.AlignLeft
		if heading[0] == '>' {
			align = text.AlignRight
		}
		header = append(header, strings.TrimPrefix(heading, ">"))
		columns = append(columns, table.ColumnConfig{Number: i + 1, Align: align, AlignHeader: align})
	}
	t.AppendHeader(header)
	t.SetColumnConfigs(columns)
	for _, row := range rows {
		t.AppendRow(row)
	}
	o.say("%s", t.Render())
}

// repeats lists values, and gives a long run as its value and its length.
func repeats[T comparable](values []T) string {
	var words []string
	for len(values) > 0 {
		run := 1
		for run < len(values) && values[run] == values[0] {
			run++
		}
		word := fmt.Sprint(values[0])
		if run >= 4 {
			words = append(words, fmt.Sprintf("%s(×%d)", word, run))
		} else {
			words = append(words, slices.Repeat([]string{word}, run)...)
		}
		values = values[run:]
	}
	return strings.Join(words, " ")
}
