package calibrate

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"

	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// nonzero leaves out bounds that were kept, which are no measure of error.
func nonzero(misses []float64) []float64 {
	return slices.DeleteFunc(slices.Clone(misses), func(miss float64) bool { return miss == 0 })
}

// figures returns the misses of the runs that have a figure.
func (t target) figures(runs []Run, misses []float64) []float64 {
	var kept []float64
	for i := range runs {
		if !t.isBound(&runs[i]) {
			kept = append(kept, misses[i])
		}
	}
	return kept
}

func medianError(misses []float64) float64 {
	errors := make([]float64, len(misses))
	for i, miss := range misses {
		errors[i] = math.Expm1(miss)
	}
	return MedianSize(errors)
}

// MedianSize is the median of the absolute values, or 0 if there are none.
func MedianSize(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sizes := make([]float64, len(values))
	for i, v := range values {
		sizes[i] = math.Abs(v)
	}
	slices.Sort(sizes)
	return (sizes[(len(sizes)-1)/2] + sizes[len(sizes)/2]) / 2
}

// RangeOf returns the range that holds four in five of these misses. Weights may be nil.
func RangeOf(misses, weights []float64) cost.Range {
	misses, weights = slices.Clone(misses), slices.Clone(weights)
	stat.SortWeighted(misses, weights)
	factor := func(p float64) float64 { return math.Exp(-stat.Quantile(p, stat.Empirical, misses, weights)) }
	return cost.Range{Low: min(1, factor(0.9)), High: max(1, factor(0.1))}
}

// narrowed moves a range towards that of the misses, the further the more of them there are.
func narrowed(old cost.Range, misses []float64) cost.Range {
	const worth = 8
	if len(misses) == 0 {
		return old
	}
	seen, share := RangeOf(misses, nil), float64(len(misses))/float64(len(misses)+worth)
	blend := func(a, b float64) float64 { return a * math.Pow(b/a, share) }
	return cost.Range{Low: blend(old.Low, seen.Low), High: blend(old.High, seen.High)}
}
