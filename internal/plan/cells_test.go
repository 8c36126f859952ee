package plan

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

func drawCell(t *rapid.T) (*searcher, cell) {
	w := drawWorkload(t)
	w.GlobalBatch = 1 << rapid.IntRange(0, 8).Draw(t, "batch")
	s := Search{Workload: w}.start(inline("16xh200"))
	h := s.pools[0].layouts(1<<rapid.IntRange(0, 4).Draw(t, "gpus"), false)[0]
	return s, rapid.SampledFrom(s.cells(h)).Draw(t, "cell")
}

func TestStagesCoverTheLayersAndTheGPUs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, c := drawCell(t)
		if cluster.Layout(c.layers).GPUs() != len(s.Workload.Model.Order) || slices.Min(c.layers) < 1 ||
			cluster.Layout(c.widths).GPUs() != c.hardware.GPUs() || slices.ContainsFunc(c.widths, func(w int) bool { return w&(w-1) != 0 }) {
			t.Fatalf("layers %v on %v", c.layers, c.widths)
		}
	})
}

func TestNearestPowersEqualsBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shares := rapid.SliceOfN(rapid.Float64Range(0, 12), 4, 4).Draw(t, "shares")
		miss := func(widths []int) (total float64) {
			for i, width := range widths {
				total += math.Pow(shares[i]-float64(width), 2)
			}
			return total
		}
		least := math.Inf(1)
		for i := range 256 {
			if widths := []int{1 << (i % 4), 1 << (i / 4 % 4), 1 << (i / 16 % 4), 1 << (i / 64)}; cluster.Layout(widths).GPUs() == 16 {
				least = min(least, miss(widths))
			}
		}
		if got := nearestPowers(shares, 16); math.Abs(miss(got)-least) > 1e-9 {
			t.Fatalf("%v misses by %v, and the best by %v", got, miss(got), least)
		}
	})
}

func TestTheEstimateIsTheBestAssembledPlanAndSearchingOnlyImprovesIt(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, c := drawCell(t)
		options := s.tensorDegrees(c)
		if slices.ContainsFunc(options, func(tps []int) bool { return len(tps) == 0 }) {
			t.Skip("the batch is too small for this Cell")
		}
		var want Candidate
		for favours := range 1 << len(options) {
			one := make([][]int, len(options))
			for i, tps := range options {
				one[i] = []int{tps[favours>>i&1*(len(tps)-1)]}
			}
			want.consider(s.searchCell(c, one))
		}
		estimate := s.assemble(c)
		pruned, full := s.refine(c, estimate), s.searchCell(c, options)
		better := func(a, b cost.Estimate) bool { return a.Beats(&b) }
		if better(want.Estimate, estimate.Estimate) || better(estimate.Estimate, want.Estimate) ||
			better(estimate.Estimate, pruned.Estimate) || better(pruned.Estimate, full.Estimate) {
			t.Fatalf("brute force %v, estimate %v, pruned %v, full %v", want.Step, estimate.Step, pruned.Step, full.Step)
		}
	})
}
