package plan

import (
	"math/bits"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// mayUse reports whether a gang may have GPUs of this type. One that the job has run on lacks nothing that it needs.
func (s *searcher) mayUse(gpu cluster.GPU) bool {
	return (s.Types == nil || slices.Contains(s.Types, gpu.Name)) && (s.Stack.Lacks(&s.Workload, gpu) == "" || s.script.HasTried(gpu.Name))
}

// gangs lists the sets of GPUs that are worth a search.
func (s *searcher) gangs() (gangs []cost.Hardware) {
	for _, p := range s.pools {
		if !s.Stack.Own {
			gangs = append(gangs, s.roundGangs(p)...)
			continue
		}
		for _, gpus := range s.elasticSizes(p) {
			gangs = append(gangs, p.layouts(gpus, gpus == s.MinGPUs || isPowerOfTwo(gpus) || s.script.hasRunOn(gpus), s.script.Layouts...)...)
		}
	}
	for _, pools := range s.mixtures() {
		gangs = append(gangs, s.mixedGangs(pools)...)
	}
	return gangs
}

// roundGangs doubles within a node, and then in whole nodes. It adds the largest few sizes above that which the
// workload can be split over: the very largest may split only awkwardly, as 7 does.
func (s *searcher) roundGangs(p pool) (gangs []cost.Hardware) {
	const extras, mostTried = 3, 512
	on := func(gpus int) cost.Hardware { return cost.Hardware{Nodes: p.take(p.even(gpus))} }
	var sizes []int
	add := func(unit, most int) {
		doubled := 1
		for ; doubled <= most; doubled *= 2 {
			sizes = append(sizes, doubled*unit)
		}
		wanted := len(sizes) + extras
		for count := most; count > max(doubled/2, most-mostTried) && len(sizes) < wanted; count-- {
			if len(s.splits(on(count*unit))) > 0 {
				sizes = append(sizes, count*unit)
			}
		}
	}
	for _, t := range p.tiers() {
		add(1, t.width)
		add(t.width, t.nodes)
	}
	slices.Sort(sizes)
	for _, gpus := range slices.Compact(sizes) {
		gangs = append(gangs, on(gpus))
	}
	return gangs
}

// elasticSizes has every size up to two nodes. Above that it has whole nodes, in steps of at most an eighth,
// and the sizes that the job's file, batch or past single out.
func (s *searcher) elasticSizes(p pool) (sizes []int) {
	const significantBits = 4
	most, tiers := min(s.MaxGPUs, p.gpus()), p.tiers()
	for gpus := s.MinGPUs; gpus <= most; gpus++ {
		wholeNodes := slices.ContainsFunc(tiers, func(t tier) bool {
			nodes := uint(gpus / t.width)
			return gpus%t.width == 0 && gpus <= t.gpus() && bits.Len(nodes)-bits.TrailingZeros(nodes) <= significantBits
		})
		dividesBatch := s.Workload.GlobalBatch > 0 && s.Workload.GlobalBatch%gpus == 0
		singledOut := s.script.hasRunOn(gpus) || s.script.Abilities != nil && slices.Contains(s.script.Abilities.Replicas, gpus)
		if gpus <= 2*p.widest() || wholeNodes || gpus == s.MinGPUs || gpus == most || dividesBatch || singledOut {
			sizes = append(sizes, gpus)
		}
	}
	return sizes
}
