package input

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

var (
	decimal      = regexp.MustCompile(`^[+-]?(\d[\d_]*\.?\d*|\.\d+)([eE][+-]?\d+)?$`)
	maybeGrouped = regexp.MustCompile(`^[1-9]\d{0,2}([.,])\d{3}$`)
	grouped      = regexp.MustCompile(`^[1-9]\d{0,2}(?:((?:,\d{3})+)(\.\d+)?|((?:\.\d{3})+)(,\d+)?|((?:[ '’\x{a0}\x{202f}]\d{3})+)([.,]\d+)?)$`)
	// These find a number that cannot be a group of thousands, such as 0,125 or 1.5.
	commaInUse = regexp.MustCompile(`(?m)(^|[;\t "])(0,\d+|[\d.]*\d,(\d\d?|\d{4,}))([;\t "]|$)`)
	pointInUse = regexp.MustCompile(`(?m)(^|[;\t "])(0\.\d+|[\d,]*\d\.(\d\d?|\d{4,}))([;\t "]|$)`)
)

// decimalMarkOf returns what a table puts before the decimals of a number, or "" if nothing in it tells.
func decimalMarkOf(text string, delimiter rune) string {
	switch {
	case delimiter != ',' && strings.Contains(text, ",") && commaInUse.MatchString(text):
		return ","
	case delimiter != ';' || pointInUse.MatchString(text):
		return "."
	}
	return ""
}

func (v Value) number(fallback, least, most float64, whole bool) float64 {
	text := strings.TrimSpace(v.Text(""))
	if text == "" {
		return fallback
	}
	x, ok := v.parseNumber(text)
	if !ok || x < least || x > most || whole && x != math.Trunc(x) {
		kind, format := "a number", byte('g')
		if whole {
			kind, format = "a whole number", 'f'
		} else if most <= 1e6 && least == math.Trunc(least) {
			format = 'f'
		}
		v.Refuse(v.describe(), fmt.Sprintf("write %s from %s to %s",
			kind, strconv.FormatFloat(least, format, -1, 64), strconv.FormatFloat(most, format, -1, 64)))
		return fallback
	}
	return x
}

// parseNumber halts the file at a number that could be read in two ways.
func (v Value) parseNumber(text string) (x float64, ok bool) {
	if n, err := strconv.Atoi(text); err == nil {
		return float64(n), true
	}
	if found := maybeGrouped.FindStringSubmatch(text); found != nil {
		if found[1] != v.decimalMark() {
			v.halt(fmt.Sprintf("%s is %q, where %q could mark thousands or decimals", v.name, text, found[1]),
				fmt.Sprintf("write %s or %s0", strings.Replace(text, found[1], "", 1), strings.Replace(text, ",", ".", 1)))
			return 0, false
		}
	} else if v.table != nil {
		text = ungrouped(text)
	}
	text = strings.Replace(text, ",", ".", 1)
	x, err := strconv.ParseFloat(strings.ReplaceAll(text, "_", ""), 64)
	return x, err == nil && decimal.MatchString(text)
}

func (v Value) decimalMark() string {
	if v.table == nil {
		return "."
	}
	return v.table.decimalMark()
}

// ungrouped takes the marks of thousands out of 1,234,567 or 1.234,5.
func ungrouped(text string) string {
	found := grouped.FindStringSubmatch(text)
	if found == nil {
		return text
	}
	decimals := found[2] + found[4] + found[6]
	digits := strings.FieldsFunc(strings.TrimSuffix(text, decimals), func(r rune) bool { return r < '0' || r > '9' })
	return strings.Join(digits, "") + decimals
}
