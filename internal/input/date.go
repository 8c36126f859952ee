package input

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// DateOrder is how to read a date such as 01/02/2025.
type DateOrder string

// The orders.
const (
	DayFirst   DateOrder = "day-first"
	MonthFirst DateOrder = "month-first"
)

// Moment returns a time in seconds: since 1970 for a date, which is in UTC unless it says otherwise, and for a
// number since whenever the file counts from. unit is the seconds in 1 of such a number. If it is 0, a
// number is seconds, unless it is so large that it must be a Unix time in a finer unit.
func (v Value) Moment(unit float64) (seconds float64, isDate bool) {
	for _, layout := range []string{time.DateTime, "2006-01-02T15:04:05", "20060102150405", "20060102T150405", "20060102T150405Z0700"} {
		if len(v.text) >= 14 && len(v.text) <= len(layout) && unit == 0 {
			if t, err := time.Parse(layout, v.text); err == nil && t.Year() >= 1970 {
				return float64(t.Unix()), true
			}
		}
	}
	if date, ok := parseDate(v.text); ok {
		return v.resolve(date), true
	}
	x, ok := v.parseNumber(v.text)
	for x *= cmp.Or(unit, 1); unit == 0 && x >= latestMoment && x < 1e20; {
		x /= 1000
	}
	if !ok || x < 0 || x >= latestMoment {
		v.Refuse(fmt.Sprintf("%s is %s", v.name, Quote(v.text)), "write a time such as 2025-12-31 23:59:00, or seconds")
		return 0, false
	}
	return x, false
}

// latestMoment is in the year 5138.
const latestMoment = 1e11

// date is a time as it was written. If inDoubt, its day and month may be the other way round.
type date struct {
	year, month, day int
	clock            float64 // seconds after midnight, in UTC
	inDoubt, dotted  bool
}

var (
	clockPattern = regexp.MustCompile(`t?(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?[\s\pZ]*(?:([ap])\.?m\.?)?\s*(?:z|utc|gmt)?\s*(?:([+-])(\d\d?):?(\d\d)?\b)?`)
	datePart     = regexp.MustCompile(`\d+|\pL+`)
	monthNames   = strings.Fields("january february march april may june july august september october november december")
	idleWords    = strings.Fields("monday tuesday wednesday thursday friday saturday sunday at of st nd rd th utc")
	// zoneHours has one meaning of each name. That is enough, as only the time between a file's dates matters.
	zoneHours = map[string]float64{
		"pst": -8, "pdt": -7, "mst": -7, "mdt": -6, "cst": -6, "cdt": -5, "est": -5, "edt": -4, "wet": 0, "west": 1, "bst": 1,
		"cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "ist": 5.5, "hkt": 8, "sgt": 8, "jst": 9, "kst": 9, "aest": 10, "aedt": 11,
	}
)

func parseDate(text string) (d date, ok bool) {
	if len(text) < 6 || len(text) > 64 || !strings.ContainsAny(text, "-/: ") && strings.Count(text, ".") != 2 {
		return d, false
	}
	text, hasOffset := strings.ToLower(text), false
	if found := clockPattern.FindStringSubmatch(text); found != nil {
		if d.clock, ok = parseClock(found); !ok {
			return d, false
		}
		text, hasOffset = strings.Replace(text, found[0], " ", 1), found[5] != ""
	}
	var numbers []int
	var widths []int
	for _, part := range datePart.FindAllString(text, -1) {
		abbreviates := func(word string) bool { return part == word || len(part) >= 3 && strings.HasPrefix(word, part) }
		if n, err := strconv.Atoi(part); err == nil {
			numbers, widths = append(numbers, n), append(widths, len(part))
		} else if month := slices.IndexFunc(monthNames, abbreviates); month >= 0 {
			d.month = month + 1
		} else if hours, isZone := zoneHours[part]; isZone && !hasOffset {
			d.clock -= 3600 * hours
		} else if !isZone && !slices.ContainsFunc(idleWords, abbreviates) {
			return d, false
		}
	}
	switch {
	case d.month > 0 && len(numbers) == 2 && widths[0] == 4:
		d.year, d.day = numbers[0], numbers[1]
	case d.month > 0 && len(numbers) == 2:
		d.day, d.year = numbers[0], numbers[1]
	case d.month > 0 || len(numbers) != 3 || widths[1] > 2:
		return d, false
	case widths[0] == 4:
		d.year, d.month, d.day = numbers[0], numbers[1], numbers[2]
	default:
		d.day, d.month, d.year, d.inDoubt, d.dotted = numbers[0], numbers[1], numbers[2], true, strings.Contains(text, ".")
	}
	if d.year < 100 {
		d.year += 2000
	}
	return d, d.year >= 1970 && d.year < 3000
}

func parseClock(found []string) (seconds float64, ok bool) {
	part := func(i int) float64 {
		x, _ := strconv.ParseFloat(strings.Replace(found[i], ",", ".", 1), 64) // digits or nothing, by the pattern
		return x
	}
	hour, zone := part(1), 3600*part(6)+60*part(7)
	if found[4] != "" && hour == 12 {
		hour = 0
	}
	if found[4] == "p" {
		hour += 12
	}
	if found[5] == "-" {
		zone = -zone
	}
	return 3600*hour + 60*part(2) + part(3) - zone, hour <= 24 && part(2) < 60 && part(3) < 61
}

// order returns the only order in which the date can be read, or "".
func (d date) order() DateOrder {
	switch {
	case d.inDoubt && d.day > 12 && d.month <= 12:
		return DayFirst
	case d.inDoubt && d.month > 12 && d.day <= 12:
		return MonthFirst
	}
	return ""
}

func (v Value) resolve(d date) float64 {
	if f := v.file; d.inDoubt && d.day != d.month {
		f.DateOrder = cmp.Or(f.DateOrder, d.order())
		if f.DateOrder == "" {
			f.DateOrder = v.table.findDateOrder()
		}
		switch {
		case f.DateOrder == "" && d.dotted: // nobody puts the month first with dots
			f.DateOrder = DayFirst
		case f.DateOrder == "":
			v.halt(fmt.Sprintf("%s is %s, and no other date shows whether the day or the month comes first", v.name, Quote(v.text)),
				"give --date-order day-first or month-first, or write dates as 2025-12-31")
		case d.order() != "" && d.order() != f.DateOrder:
			v.halt(fmt.Sprintf("%s is %s, but dates are being read %s", v.name, Quote(v.text), f.DateOrder), "write all dates in one order, such as 2025-12-31")
		case f.DateOrder == MonthFirst:
			d.day, d.month = d.month, d.day
		}
	}
	t := time.Date(d.year, time.Month(d.month), d.day, 0, 0, 0, 0, time.UTC)
	if t.Day() != d.day || int(t.Month()) != d.month {
		v.Refuse(fmt.Sprintf("%s is %s", v.name, Quote(v.text)), "write a date that exists")
	}
	return float64(t.Unix()) + d.clock
}

// findDateOrder looks from the row being read onward for a date that can be read in only one order.
func (t *Table) findDateOrder() (order DateOrder) {
	settles := func(row Row) bool {
		return slices.ContainsFunc(row.cells, func(cell string) bool {
			if d, ok := parseDate(strings.TrimSpace(cell)); ok {
				order = d.order()
			}
			return order != ""
		})
	}
	if t != nil && !settles(t.scanner.current) {
		t.scanner.lookAhead(settles)
	}
	return order
}
