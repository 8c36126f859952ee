package input

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
)

const (
	longestQuote = 80
	longestList  = 16
)

// Quote shows a user's text in a message: escaped, and cut if long.
func Quote(text string) string {
	if len(text) > longestQuote {
		return strconv.Quote(strings.ToValidUTF8(text[:longestQuote], "")) + "..."
	}
	return strconv.Quote(text)
}

// Suggest words the fix for a name that is not among the known ones.
func Suggest(name string, known []string) string {
	if meant, ok := Nearest(name, known); ok {
		// "gpu" is as likely to be short for gpu_type as a slip for gpus.
		if i := slices.IndexFunc(known, func(k string) bool { return k != meant && strings.HasPrefix(k, name+"_") }); i >= 0 {
			return fmt.Sprintf("did you mean %q or %q?", meant, known[i])
		}
		return fmt.Sprintf("did you mean %q?", meant)
	}
	if len(known) > longestList {
		return "use one of " + strings.Join(known[:longestList], ", ") + ", ..."
	}
	return "use one of " + strings.Join(known, ", ")
}

// Nearest finds the known name that this one misspells, shortens or lengthens.
func Nearest(name string, known []string) (meant string, ok bool) {
	if meant, ok := misspelling(name, known); ok {
		return meant, true
	}
	for _, candidate := range known {
		a, b := strings.ToLower(name), strings.ToLower(candidate)
		if min(len(a), len(b)) >= 3 && (strings.Contains(a, b) || strings.Contains(b, a)) {
			return candidate, true
		}
	}
	return "", false
}

// misspelling finds the known name that a slip or two of the keyboard would turn into this one.
func misspelling(name string, known []string) (meant string, ok bool) {
	if len(name) > longestQuote {
		return "", false
	}
	nearest := 2
	if len(name) > 4 {
		nearest = 3
	}
	for _, candidate := range known {
		if d := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); d < nearest {
			meant, nearest = candidate, d
		}
	}
	return meant, meant != ""
}
