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
func Hosts(list string) (hosts []string, err error) {
	for _, pattern := range splitOutside(list, '[', ']') {
		if hosts, err = appendHosts(hosts, "", strings.TrimSpace(pattern)); err != nil {
			return nil, err
		}
	}
	return hosts, nil
}

// appendHosts expands a pattern's first brackets, and then the rest of it for each of their numbers.
func appendHosts(hosts []string, prefix, pattern string) ([]string, error) {
	text, after, opened := strings.Cut(pattern, "[")
	ranges, rest, closed := strings.Cut(after, "]")
	prefix += text
	switch {
	case opened != closed || strings.Contains(text, "]"):
		return nil, errRange
	case len(prefix) > longestHost:
		return nil, errLongHost
	case len(hosts) == cluster.MaxNodes:
		return nil, errTooMany
	case !opened && prefix == "":
		return hosts, nil
	case !opened:
		return append(hosts, prefix), nil
	}
	for span := range strings.SplitSeq(ranges, ",") {
		low, high, isSpan := strings.Cut(strings.TrimSpace(span), "-")
		if !isSpan {
			high = low
		}
		from, badLow := strconv.ParseUint(low, 10, 63)
		to, err := strconv.ParseUint(high, 10, 63)
		if badLow != nil || err != nil || from > to {
			return nil, errRange
		}
		for n := from; n <= to; n++ {
			if hosts, err = appendHosts(hosts, fmt.Sprintf("%s%0*d", prefix, len(low), n), rest); err != nil {
				return nil, err
			}
		}
	}
	return hosts, nil
}

// splitOutside splits at the commas that are not within brackets.
func splitOutside(text string, opening, closing rune) []string {
	inside := false
	return strings.FieldsFunc(text, func(r rune) bool {
		inside = r == opening || inside && r != closing
		return r == ',' && !inside
	})
}
