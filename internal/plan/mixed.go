package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// mostMixed is the most types in one gang.
const mostMixed = 6

// fastestFirst returns the largest pool of each type that a gang may mix.
func fastestFirst(c *cluster.Cluster) []pool {
	pools := slices.DeleteFunc(mainPools(c, 1), func(p pool) bool { return p.gpu.Name == cluster.CPU })
	slices.SortStableFunc(pools, func(a, b pool) int {
		return cmp.Or(cmp.Compare(peak(b.gpu), peak(a.gpu)), cmp.Compare(b.gpu.Memory, a.gpu.Memory))
	})
	return pools
}

// mixable is fastestFirst, or nothing under the Cell-guided search, which takes one type at a time.
func (s *searcher) mixable(c *cluster.Cluster) []pool {
	if s.Cells {
		return nil
	}
	return fastestFirst(c)
}

// mixtures lists the sets of types worth joining: neighbours in speed, and the fastest few.
func mixtures(pools []pool) [][]pool {
	var sets [][]pool
	for end := 2; end <= len(pools); end++ {
		sets = append(sets, pools[end-2:end])
		if end > 2 && end <= mostMixed {
			sets = append(sets, pools[:end])
		}
	}
	return sets
}

// fromFastest plans on exactly this many GPUs, taking all of each type before the next.
func (s *searcher) fromFastest(c *cluster.Cluster, gpus int) []Candidate {
	pools, left := s.mixable(c), gpus
	var counts []int
	for _, p := range pools[:min(len(pools), mostMixed)] {
		if left > 0 {
			counts, left = append(counts, min(left, p.gpus())), left-p.gpus()
		}
	}
	if left > 0 || len(counts) < 2 {
		return nil
	}
	exact, allows := *s, s.allows
	exact.allows = func(p cost.Plan) bool { return p.GPUs() == gpus && allows(p) }
	return []Candidate{exact.bestMixed(pools[:len(counts)], counts, c.MixedNetwork)}
}

// bestMixed plans on up to these many GPUs of each pool: as replicas with shares of the batch, or
// as a pipeline in which each stage is of one type and has layers to match.
func (s *searcher) bestMixed(pools []pool, counts []int, mixedNetwork float64) (winner Candidate) {
	try := func(h cost.Hardware, pp int, uneven bool) { s.tune(h, s.splitsOver(h, pp, uneven), &winner) }
	if h, ok := gather(pools, counts, 1, mixedNetwork); ok {
		try(h, 1, true)
		try(h, 1, false)
	}
	widths := stageWidths(counts)
	for _, width := range widths[:min(len(widths), cmp.Or(s.mostWidths, len(widths)))] {
		h, ok := gather(pools, counts, width, mixedNetwork)
		if stages := h.GPUs() / width; ok && stages <= s.mostStages {
			// Early stages hold the most activations and the last has the head, so either end may suit the fastest type.
			try(h, stages, false)
			h.Nodes = slices.Clone(h.Nodes)
			slices.Reverse(h.Nodes)
			try(h, stages, false)
		}
	}
	return winner
}

// stageWidths lists, widest first, the GPU counts that divide every type's count, and the powers of two that leave some over.
func stageWidths(counts []int) []int {
	least := slices.Min(counts)
	widths := slices.DeleteFunc(cost.Divisors(least, least), func(width int) bool {
		return slices.ContainsFunc(counts, func(count int) bool { return count%width != 0 })
	})
	for width := 1; width <= least; width *= 2 {
		widths = append(widths, width)
	}
	slices.SortFunc(widths, func(a, b int) int { return b - a })
	return slices.Compact(widths)
}

// gather takes from each pool the largest multiple of unit within its count.
func gather(pools []pool, counts []int, unit int, mixedNetwork float64) (cost.Hardware, bool) {
	h := cost.Hardware{MixedNetwork: mixedNetwork}
	for i, p := range pools {
		nodes, ok := p.take(counts[i] / unit * unit)
		if !ok {
			return h, false
		}
		h.Nodes = append(h.Nodes, nodes)
	}
	return h, true
}
