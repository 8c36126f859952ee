// Package units gives the quantities that cross package borders a type, and a way to print.
package units

import (
	"fmt"
	"math"
	"strings"
)

// Seconds is a duration, or a time on a scheduler's own clock.
type Seconds float64

// String rounds to about three digits, in the unit a person would choose.
func (s Seconds) String() string {
	const minute, hour, day = 60, 3600, 86400
	switch {
	case s > 0 && s < 1:
		return threeDigits(float64(s)*1000) + " ms"
	case s < 2*minute:
		return threeDigits(float64(s)) + " s"
	case s < 2*hour:
		return threeDigits(float64(s)/minute) + " min"
	case s < 2*day:
		return threeDigits(float64(s)/hour) + " h"
	default:
		return threeDigits(float64(s)/day) + " days"
	}
}

// Bytes is an amount of memory or traffic. It is fractional because it is mostly predicted.
type Bytes float64

// GiB is 2^30 bytes.
const GiB Bytes = 1 << 30

// InGiB returns the amount as a number of GiB.
func (b Bytes) InGiB() float64 { return float64(b / GiB) }

func (b Bytes) String() string {
	if b < GiB/10 {
		return threeDigits(b.InGiB()*1024) + " MiB"
	}
	return fmt.Sprintf("%.1f GiB", b.InGiB())
}

// Count abbreviates a large number of parameters or tokens, as in 8.03B.
func Count(n float64) string {
	for _, scale := range []struct {
		size   float64
		suffix string
	}{{1e12, "T"}, {1e9, "B"}, {1e6, "M"}, {1e3, "K"}} {
		if n >= scale.size {
			return threeDigits(n/scale.size) + scale.suffix
		}
	}
	return threeDigits(n)
}

// Plural counts a regular noun: "1 node", "2 nodes".
func Plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Some lists the first few items, and counts the rest.
func Some(items []string) string {
	const most = 8
	if len(items) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
	}
	return strings.Join(items, ", ")
}

func threeDigits(x float64) string {
	switch {
	case x >= 99.95 || x == math.Trunc(x):
		return fmt.Sprintf("%.0f", x)
	case x >= 9.995:
		return fmt.Sprintf("%.1f", x)
	default:
		return fmt.Sprintf("%.2f", x)
	}
}
