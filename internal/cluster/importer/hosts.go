package importer

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
)

const longestHost = 255

var (
	errRange    = errors.New("a range must be numbers in rising order within brackets, as in gpu[01-08,12]")
	errTooMany  = fmt.Errorf("it has more than the limit of %d nodes", cluster.MaxNodes)
	errLongHost = fmt.Errorf("a name is longer than the limit of %d characters", longestHost)
)

// Hosts expands a Slurm host list, such as "login,r[1-2]n[01-04,09]".
func Hosts(list string) ([]string, error) {
	var hosts []string
	for _, pattern := range splitOutside(list, '[', ']') {
		names, err := expand(strings.TrimSpace(pattern), cluster.MaxNodes-len(hosts))
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, names...)
	}
	return hosts, nil
}

// expand sizes a pattern before it makes any name.
func expand(pattern string, most int) ([]string, error) {
	if pattern == "" {
		return nil, nil
	}
	var parts [][]string
	total, length := 1, 0
	for rest := pattern; rest != ""; {
		text, after, bracket := strings.Cut(rest, "[")
		ranges, after, closed := strings.Cut(after, "]")
		if bracket != closed || strings.Contains(text, "]") {
			return nil, errRange
		}
		numbers := []string{""}
		if bracket {
			var err error
			if numbers, err = expandRanges(ranges, most/total); err != nil {
				return nil, err
			}
		}
		total, length = total*len(numbers), length+len(text)+len(numbers[len(numbers)-1])
		if total > most {
			return nil, errTooMany
		} else if length > longestHost {
			return nil, errLongHost
		}
		parts, rest = append(parts, []string{text}, numbers), after
	}
	names := []string{""}
	for _, choices := range parts {
		longer := make([]string, 0, len(names)*len(choices))
		for _, name := range names {
			for _, choice := range choices {
				longer = append(longer, name+choice)
			}
		}
		names = longer
	}
	return names, nil
}

func expandRanges(ranges string, most int) ([]string, error) {
	const mostDigits = 18
	var numbers []string
	for span := range strings.SplitSeq(ranges, ",") {
		low, high, isSpan := strings.Cut(strings.TrimSpace(span), "-")
		if !isSpan {
			high = low
		}
		from, badLow := strconv.ParseUint(low, 10, 63)
		to, badHigh := strconv.ParseUint(high, 10, 63)
		if badLow != nil || badHigh != nil || from > to || len(low) > mostDigits {
			return nil, errRange
		}
		if to-from >= uint64(most-len(numbers)) {
			return nil, errTooMany
		}
		for n := from; n <= to; n++ {
			numbers = append(numbers, fmt.Sprintf("%0*d", len(low), n))
		}
	}
	return numbers, nil
}

// splitOutside splits at the commas that are not within brackets.
func splitOutside(text string, opening, closing rune) []string {
	inside := false
	return strings.FieldsFunc(text, func(r rune) bool {
		inside = r == opening || inside && r != closing
		return r == ',' && !inside
	})
}
