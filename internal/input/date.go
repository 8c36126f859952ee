package input

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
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

// latestMoment is in the year 5138.
const latestMoment = 1e11

// Moment returns a time in seconds: since 1970 for a date, which is in UTC unless it says otherwise, and for a
// number since whenever the file counts from. unit is the seconds in 1 of such a number. If it is 0, a
// number is seconds, unless it is so large that it must be a Unix time in a finer unit.
func (v Value) Moment(unit float64) (seconds float64, isDate bool) {
	// Logs' usual layouts skip the slower parseDate. The last would otherwise pass for a number.
	for _, layout := range []string{"2006-01-02T15:04:05", time.DateTime, "20060102150405"} {
		if len(v.text) == len(layout) && unit == 0 {
			if t, err := time.Parse(layout, v.text); err == nil && t.Year() >= 1970 {
				return float64(t.Unix()), true
			}
		}
	}
	if x, ok := v.parseNumber(v.text); ok {
		x *= cmp.Or(unit, 1)
		for unit == 0 && x >= latestMoment && x < 1e20 {
			x /= 1000
		}
		if x >= 0 && x < latestMoment {
			return x, false
		}
	} else if t, err := v.parseDate(); err == nil && t.Year() >= 1970 && t.Year() < 3000 {
		return float64(t.UnixMicro()) / 1e6, true
	}
	v.Refuse(v.describe(), "write a time such as 2025-12-31 23:59:00, or seconds")
	return 0, false
}

// dateLayouts need no commas, weekdays, zones' names or dates such as 31/12/25, since parseDate rewrites those first.
var dateLayouts = func() []string {
	layouts := []string{"20060102T150405", "20060102T150405Z0700", "Jan 2 15:04:05 2006", "2 Jan 15:04:05 2006", "Jan 2 3:04:05 PM 2006"}
	for _, date := range []string{
		"2006-1-2", "2006/1/2", "2006.1.2", "2006 1 2", "2006-Jan-2", "2-Jan-2006", "2-Jan-06", "2/Jan/2006", "2/Jan/06", "2 Jan 2006", "2 Jan 06",
		"Jan 2 2006", "Jan 2 06", "Jan-2-2006", "2 January 2006", "2-January-2006", "January 2 2006",
	} {
		for _, clock := range []string{" 15:04:05", " 15:04", " 3:04:05 PM", " 3:04 PM", "T15:04:05", "T15:04", "-15:04:05", ""} {
			for _, offset := range []string{"", "Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " Z07"} {
				layouts = append(layouts, date+clock+offset)
			}
		}
	}
	return layouts
}()

var (
	zoneHours = map[string]int{
		"UTC": 0, "GMT": 0, "PST": -8, "PDT": -7, "MST": -7, "MDT": -6, "CDT": -5, "EST": -5, "EDT": -4, "WET": 0, "WEST": 1,
		"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11,
	}
	ambiguousZones = []string{"BST", "CST", "IST"}
	dateSpelling   = strings.NewReplacer(", ", " ", ". ", " ", "_", " ", "A.M.", " AM", "P.M.", " PM", "AM", " AM", "PM", " PM",
		"UTC", " UTC ", "GMT", " GMT ", "SEPT ", "SEP ", "SEPT-", "SEP-")
	weekday = regexp.MustCompile(`^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*[.,]? `)
)

// parseDate goes by a date's offset if it has one, and otherwise by the name of its zone.
func (v Value) parseDate() (time.Time, error) {
	var words []string
	var ambiguous string
	zone := time.UTC
	text := strings.ToUpper(v.text)
	text = v.yearFirst(strings.TrimPrefix(text, weekday.FindString(text)))
	for word := range strings.FieldsSeq(dateSpelling.Replace(text)) {
		switch hours, isZone := zoneHours[word]; {
		case isZone:
			zone = time.FixedZone(word, 3600*hours)
		case slices.Contains(ambiguousZones, word):
			ambiguous = word
		case len(word) == 2 && (word[0] == '+' || word[0] == '-'): // as in GMT+8
			words = append(words, word[:1]+"0"+word[1:])
		default:
			words = append(words, word)
		}
	}
	f := v.file
	text = strings.Join(words, " ")
	t, err := time.ParseInLocation(f.dateLayout, text, zone)
	for i := 0; err != nil && i < len(dateLayouts); i++ {
		f.dateLayout = dateLayouts[i]
		t, err = time.ParseInLocation(f.dateLayout, text, zone)
	}
	if err == nil && ambiguous != "" && !strings.Contains(f.dateLayout, "Z07") {
		v.halt(fmt.Sprintf("%s, and several time zones are called %s", v.describe(), ambiguous),
			"write its offset, such as +08:00, in its place, or take it out if all times are in one zone")
	}
	return t, err
}

var (
	yearLast = regexp.MustCompile(`^(\d\d?)([/.-]) ?(\d\d?)[/.-] ?(\d\d)?(\d\d)($|\D.*)`)
	// tellingDate finds a cell whose date can be read in only one order. Its group is the day, if that comes first.
	tellingDate = regexp.MustCompile(`(?m)(?:^|[,;\t|"]) *(?:[A-Za-z]{3} )?(?:(1[3-9]|2\d|3[01])[/.-] ?(?:0?[1-9]|1[0-2])|(?:0?[1-9]|1[0-2])[/.-](?:1[3-9]|2\d|3[01]))[/.-] ?(?:\d\d){1,2}(?:$|[ T,;\t|"])`)
)

// orderIn returns the order of the text's first date that can be read in only one, or "".
func orderIn(text string) DateOrder {
	switch found := tellingDate.FindStringSubmatch(text); {
	case found == nil:
		return ""
	case found[1] != "":
		return DayFirst
	}
	return MonthFirst
}

// yearFirst rewrites a date such as 31/12/25 as 2025-12-31, in the order that the file's dates have.
func (v Value) yearFirst(text string) string {
	found := yearLast.FindStringSubmatch(text)
	if found == nil {
		return text
	}
	f, own := v.file, orderIn(text)
	day, month := strings.TrimPrefix(found[1], "0"), strings.TrimPrefix(found[3], "0")
	f.DateOrder = cmp.Or(f.DateOrder, own)
	if f.DateOrder == "" && day != month {
		f.readAhead(TableLimit)
		f.DateOrder = orderIn(f.text)
	}
	switch {
	case day == month:
	case f.DateOrder == "" && found[2] == ".": // nobody puts the month first with dots
		f.DateOrder = DayFirst
	case f.DateOrder == "":
		f.Halt(v.line, v.describe()+", and no other date shows whether the day or the month comes first",
			"give --date-order day-first or month-first, or write dates as 2025-12-31")
	case own != "" && own != f.DateOrder:
		v.halt(fmt.Sprintf("%s, but dates are being read %s", v.describe(), f.DateOrder), "write all dates in one order, such as 2025-12-31")
	case f.DateOrder == MonthFirst:
		day, month = month, day
	}
	return cmp.Or(found[4], "20") + found[5] + "-" + month + "-" + day + found[6]
}
