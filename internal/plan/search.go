// Package plan searches for the best way to split a model over GPUs, and builds jobs' menus.
package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// Candidate is a plan on particular GPUs, with its predicted cost.
type Candidate struct {
	cost.Estimate
	Hardware cost.Hardware
}

func (c *Candidate) found() bool { return c.Step > 0 }

// consider keeps the faster candidate that fits or, while none does, the one that comes closer.
func (c *Candidate) consider(other Candidate) {
	if other.found() && other.Beats(&c.Estimate) {
		*c = other
	}
}

// Nodes returns how many nodes the plan uses.
func (c *Candidate) Nodes() int {
	total := 0
	for _, n := range c.Hardware.Nodes {
		total += n.Count
	}
	return total
}

// FullestGPU returns the type of the GPU that Memory is about.
func (c *Candidate) FullestGPU() cluster.GPU { return c.Hardware.Nodes[c.Fullest].GPU }

// Shortfall is what a plan that does not fit would need.
type Shortfall struct {
	cost.Plan
	Memory   units.Bytes // on the fullest GPU, with the driver's share
	Hardware cost.Nodes  // where that GPU is
}

// Shortfall says how far the plan is from fitting.
func (c *Candidate) Shortfall() *Shortfall {
	gpu := c.FullestGPU()
	return &Shortfall{c.Plan, c.Memory + gpu.Memory - gpu.Usable(), c.Hardware.Nodes[c.Fullest]}
}

// faster orders candidates by step time, then by what they use.
func faster(a, b Candidate) int {
	return cmp.Or(cmp.Compare(a.Step, b.Step), cmp.Compare(a.GPUs(), b.GPUs()), cmp.Compare(a.Memory, b.Memory))
}

// Search is a workload, and how to look for its plans.
type Search struct {
	Workload cost.Workload
	Profile  *cost.Profile // nil for the default
	// Allows says which plans may be offered. Nil means Common. It is also asked about plans whose
	// micro-batch and recomputation are not yet chosen.
	Allows func(cost.Plan) bool
	// Cells uses Crius's Cell-guided search, on one type at a time, in place of the full one.
	Cells bool
	Cache *Cache
}

// searcher is a search under way.
type searcher struct {
	Search
	predictor          *cost.Predictor
	allows             func(cost.Plan) bool
	mostStages, blocks int
	offloadCPUs        int // 0 for all that the nodes have
	mostWidths         int // of a mixed pipeline's stages to try; 0 for all
	workloadKey        string
	microBatches       []int
	passes             map[passKey]float64
	settings           []setting // a buffer
}

func (s Search) start() *searcher {
	started := &searcher{Search: s, predictor: cost.NewPredictor(s.Workload, s.Profile), allows: s.Allows, blocks: s.Workload.Model.Blocks()}
	started.Workload = started.predictor.Workload
	if s.Allows == nil {
		started.allows = Common
	}
	// The work on a plan grows with its stages times the model's kinds of layer.
	started.mostStages = min(started.blocks, 128, 2048/max(1, len(s.Workload.Model.Kinds)))
	started.microBatches, started.passes = cost.Divisors(s.Workload.GlobalBatch, largestMicroBatch), map[passKey]float64{}
	return started
}

func (s *searcher) predict(h cost.Hardware, p cost.Plan) Candidate {
	return Candidate{s.predictor.Predict(h, p), h}
}

// best returns the best plan on GPUs of one type.
func (s *searcher) best(h cost.Hardware) (winner Candidate) {
	if s.Cells {
		return s.cellGuided(h)
	}
	s.tune(h, s.splits(h), &winner)
	return winner
}

// Result is the outcome of a search.
type Result struct {
	// Plans fit in memory, and are ranked fastest first.
	Plans []Candidate
	// Closest is the plan that overruns memory least. It is set only if there are plans and none fits.
	Closest *Candidate
}

// Scaling returns the best plan for each GPU type and count, and for mixtures of types.
func (s Search) Scaling(c *cluster.Cluster) Result {
	started := s.start()
	var winners []Candidate
	for _, gang := range started.gangs(c, cluster.MaxGPUs) {
		winners = append(winners, started.best(gang.Hardware))
	}
	for _, pools := range mixtures(started.mixable(c)) {
		counts := make([]int, len(pools))
		for i, p := range pools {
			counts[i] = p.gpus()
		}
		winners = append(winners, started.bestMixed(pools, counts, c.MixedNetwork))
	}
	return rank(winners)
}

// Worthwhile leaves out each of the ranked plans that a part of its own GPUs beats.
func Worthwhile(ranked []Candidate) []Candidate {
	var kept []Candidate
	for _, c := range ranked {
		if !slices.ContainsFunc(kept, func(better Candidate) bool { return within(better.Hardware, c.Hardware) }) {
			kept = append(kept, c)
		}
	}
	return kept
}

// within reports whether the whole has at least as many GPUs of each type as the part.
func within(part, whole cost.Hardware) bool {
	return !slices.ContainsFunc(part.Nodes, func(p cost.Nodes) bool {
		return !slices.ContainsFunc(whole.Nodes, func(w cost.Nodes) bool { return w.GPU.Name == p.GPU.Name && w.TotalGPUs() >= p.TotalGPUs() })
	})
}

// Splits returns every way to split the model over exactly this many GPUs of one type. If no type
// has as many, it returns the best plan that takes them from the fastest types.
func (s Search) Splits(c *cluster.Cluster, gpus int) Result {
	started := s.start()
	var all []Candidate
	seen := map[[2]int]bool{}
	for _, pool := range mainPools(c, poolsPerType) {
		nodes, ok := pool.take(gpus)
		if key := [2]int{pool.kind, nodes.Count}; ok && !seen[key] {
			all, seen[key] = append(all, started.everySplit(alone(nodes))...), true
		}
	}
	if len(seen) == 0 {
		all = started.fromFastest(c, gpus)
	}
	return rank(all)
}

func (s *searcher) everySplit(h cost.Hardware) []Candidate {
	if s.Cells {
		return []Candidate{s.cellGuided(h)}
	}
	splits := s.splits(h)
	winners := make([]Candidate, len(splits))
	for i := range splits {
		s.tune(h, splits[i:i+1], &winners[i])
	}
	return winners
}

func rank(candidates []Candidate) Result {
	var result Result
	var top Candidate
	for _, c := range candidates {
		top.consider(c)
		if c.found() && c.Fits() {
			result.Plans = append(result.Plans, c)
		}
	}
	if top.found() && !top.Fits() {
		result.Closest = &top
	}
	slices.SortStableFunc(result.Plans, faster)
	return result
}
