// Package plan searches for the best way to split a model over GPUs, and builds jobs' menus.
package plan

import (
	"cmp"
	"iter"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
)

// Candidate is a plan on particular GPUs, with its predicted cost.
type Candidate struct {
	cost.Estimate
	Hardware cost.Hardware
}

// Fits reports whether the plan is predicted to fit in memory.
func (c Candidate) Fits() bool { return c.Memory <= c.Hardware.GPU.Memory }

// Tight reports whether an ordinary error in the prediction would make the plan run out of memory.
func (c Candidate) Tight() bool { return c.fill() > 0.9 }

// Nodes returns how many nodes the plan uses.
func (c Candidate) Nodes() int { return c.GPUs() / c.Hardware.GPUsPerNode }

func (c Candidate) fill() float64 { return float64(c.Memory / c.Hardware.GPU.Memory) }

// faster orders candidates by step time, then by what they use.
func faster(a, b Candidate) int {
	return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(a.GPUs(), b.GPUs()), cmp.Compare(a.Memory, b.Memory))
}

// best keeps the fastest candidate that fits or, while none does, the one that comes closest.
type best struct {
	Candidate
	found bool
}

func (b *best) consider(c Candidate) {
	switch {
	case !b.found, c.Fits() && (!b.Fits() || faster(c, b.Candidate) < 0), !b.Fits() && c.fill() < b.fill():
		b.Candidate, b.found = c, true
	}
}

// Result is the outcome of a search.
type Result struct {
	// Plans fit in memory, and are ranked fastest first.
	Plans []Candidate
	// Closest is the plan that overruns memory least. It is set only if there are plans and none fits.
	Closest *Candidate
}

// Scaling returns the best plan for each GPU type and count, less those that fewer of the same GPUs beat.
func Scaling(w cost.Workload, c *cluster.Cluster) Result {
	var winners []Candidate
	for _, pool := range poolsOf(c) {
		for _, gpus := range pool.sizes(w) {
			var winner best
			for _, candidate := range pool.candidates(w, gpus) {
				winner.consider(candidate)
			}
			if winner.found {
				winners = append(winners, winner.Candidate)
			}
		}
	}
	result := rank(winners)
	fewest := map[string]int{}
	result.Plans = slices.DeleteFunc(result.Plans, func(c Candidate) bool {
		if gpus, ok := fewest[c.Hardware.GPU.Name]; ok && gpus <= c.GPUs() {
			return true
		}
		fewest[c.Hardware.GPU.Name] = c.GPUs()
		return false
	})
	return result
}

// Splits returns every way to split the model over exactly this many GPUs of one type.
func Splits(w cost.Workload, c *cluster.Cluster, gpus int) Result {
	var all []Candidate
	for _, pool := range poolsOf(c) {
		all = append(all, pool.candidates(w, gpus)...)
	}
	result := rank(all)
	type key struct {
		gpu              string
		dp, tp, pp, zero int
	}
	seen := map[key]bool{}
	result.Plans = slices.DeleteFunc(result.Plans, func(c Candidate) bool {
		k := key{c.Hardware.GPU.Name, c.DP, c.TP, c.PP, c.ZeRO}
		defer func() { seen[k] = true }()
		return seen[k]
	})
	return result
}

func rank(candidates []Candidate) Result {
	var result Result
	var top best
	for _, c := range candidates {
		top.consider(c)
		if c.Fits() {
			result.Plans = append(result.Plans, c)
		}
	}
	if top.found && !top.Fits() {
		result.Closest = &top.Candidate
	}
	slices.SortStableFunc(result.Plans, faster)
	return result
}

// candidates returns each split of this many of the pool's GPUs, at its best micro-batch.
func (p pool) candidates(w cost.Workload, gpus int) []Candidate {
	hardware, ok := p.hardware(gpus)
	if !ok {
		return nil
	}
	var candidates []Candidate
	for split := range splits(w, gpus, hardware.GPUsPerNode) {
		var winner best
		for _, split.MicroBatch = range microBatches(w.GlobalBatch / split.DP) {
			for _, split.Recompute = range []bool{false, true} {
				winner.consider(Candidate{cost.Predict(w, hardware, split), hardware})
			}
		}
		candidates = append(candidates, winner.Candidate)
	}
	return candidates
}

// splits yields the degrees and ZeRO stages that training frameworks can run: TP divides the heads
// and stays in a node, DP divides the batch, and a pipeline shards at most the optimiser.
func splits(w cost.Workload, gpus, gpusPerNode int) iter.Seq[cost.Plan] {
	return func(yield func(cost.Plan) bool) {
		for _, tp := range divisors(gpusPerNode) {
			if w.Model.KVHeads%tp != 0 || w.Model.FFN%tp != 0 {
				continue
			}
			for _, pp := range divisors(gpus / tp) {
				dp := gpus / tp / pp
				if pp > w.Model.Layers || w.GlobalBatch%dp != 0 {
					continue
				}
				for zero := 0; zero <= highestZeRO(dp, pp); zero++ {
					if !yield(cost.Plan{DP: dp, TP: tp, PP: pp, ZeRO: zero}) {
						return
					}
				}
			}
		}
	}
}

func highestZeRO(dp, pp int) int {
	switch {
	case dp == 1:
		return 0
	case pp > 1:
		return 1
	default:
		return 3
	}
}

func microBatches(perReplica int) []int {
	const largest = 1024
	return slices.DeleteFunc(divisors(perReplica), func(size int) bool { return size > largest })
}

func divisors(n int) []int {
	var found []int
	for d := 1; d*d <= n; d++ {
		if n%d == 0 {
			found = append(found, d, n/d)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
