package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// mostMixed is the most types in one gang.
const mostMixed = 6

// FasterGPU orders the types of a mixed gang.
func FasterGPU(a, b cluster.GPU) int {
	return cmp.Or(cmp.Compare(peak(b), peak(a)), cmp.Compare(b.Memory, a.Memory), cmp.Compare(a.Name, b.Name))
}

// joinable returns the pools that can share a gang, fastest first: a group for each vendor, since no collective library joins two.
func (s *searcher) joinable() (groups [][]pool) {
	pools := slices.DeleteFunc(slices.Clone(s.pools), func(p pool) bool { return s.Cells || p.gpu.Name == cluster.CPU || !p.gpu.HasFigures() })
	slices.SortStableFunc(pools, func(a, b pool) int { return FasterGPU(a.gpu, b.gpu) })
	for _, p := range pools {
		if i := slices.IndexFunc(groups, func(group []pool) bool { return group[0].gpu.Vendor() == p.gpu.Vendor() }); i >= 0 {
			groups[i] = append(groups[i], p)
		} else {
			groups = append(groups, []pool{p})
		}
	}
	return groups
}

// mixtures lists the sets of types worth joining: neighbours in speed, and the fastest few.
func (s *searcher) mixtures() (sets [][]pool) {
	for _, pools := range s.joinable() {
		for end := 2; end <= len(pools); end++ {
			sets = append(sets, pools[end-2:end])
			if end > 2 && end <= mostMixed {
				sets = append(sets, pools[:end])
			}
		}
	}
	return sets
}

// mostOfEach returns the largest even gang of each pool.
func mostOfEach(pools []pool) (counts []int) {
	for _, p := range pools {
		counts = append(counts, p.tiers()[0].gpus())
	}
	return counts
}

// fromFastest plans on exactly this many GPUs, taking all of each type before the next.
func (s *searcher) fromFastest(gpus int) (found []Candidate) {
	for _, pools := range s.joinable() {
		counts, left := mostOfEach(pools), gpus
		for i := range min(len(pools), mostMixed) {
			counts[i] = min(counts[i], left)
			left -= counts[i]
			if left == 0 {
				found = append(found, s.bestMixed(pools[:i+1], counts[:i+1], gpus))
				break
			}
		}
	}
	return found
}

// bestMixed plans on up to these many GPUs of each pool, and on at least fewest in all: as replicas with shares
// of the batch, or as a pipeline in which each stage is of one type and has layers to match.
func (s *searcher) bestMixed(pools []pool, counts []int, fewest int) (winner Candidate) {
	if h, ok := s.gather(pools, counts, 1); ok {
		winner = s.best(h)
	}
	for _, width := range stageWidths(counts) {
		h, ok := s.gather(pools, counts, width)
		if stages := h.GPUs() / width; ok && stages <= s.mostStages && h.GPUs() >= fewest {
			// Early stages hold the most activations and the last has the head, so either end may suit the fastest type.
			s.tune(h, s.splitsOver(h, stages, false), &winner)
			h.Nodes = slices.Clone(h.Nodes)
			slices.Reverse(h.Nodes)
			s.tune(h, s.splitsOver(h, stages, false), &winner)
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
func (s *searcher) gather(pools []pool, counts []int, unit int) (cost.Hardware, bool) {
	h := cost.Hardware{MixedNetwork: s.cluster.MixedNetwork}
	for i, p := range pools {
		layout := p.even(counts[i] / unit * unit)
		if layout == nil {
			return h, false
		}
		h.Nodes = append(h.Nodes, p.take(layout)...)
	}
	return h, true
}
