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
	pools := slices.DeleteFunc(slices.Clone(s.pools), func(p pool) bool { return s.Cells || s.OneType || p.gpu.Name == cluster.CPU || !p.gpu.HasFigures() })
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

// mixedGangs takes all that it can of each type. Motley's own stack also gets fewer: as many of each as of the others, doubling.
// Any other also gets the counts rounded down to multiples of 2, 4 and so on, which allows wider stages.
func (s *searcher) mixedGangs(pools []pool) (gangs []cost.Hardware) {
	for unit := 1; unit < 2*s.cluster.GPUs(); unit *= 2 {
		h, ok := s.gather(pools, s.MaxGPUs, func(most int) int {
			if s.Stack.Own {
				return min(most, unit)
			}
			return most / unit * unit
		})
		if ok && h.GPUs() >= s.MinGPUs {
			gangs = append(gangs, h)
		}
	}
	return slices.CompactFunc(gangs, func(a, b cost.Hardware) bool { return a.GPUs() == b.GPUs() })
}

// fromFastest returns gangs of exactly this many GPUs, which take all of each type before the next.
func (s *searcher) fromFastest(gpus int) (gangs []cost.Hardware) {
	for _, pools := range s.joinable() {
		for end := 2; end <= min(len(pools), mostMixed); end++ {
			if h, ok := s.gather(pools[:end], gpus, func(most int) int { return most }); ok && h.GPUs() == gpus {
				gangs = append(gangs, h)
			}
		}
	}
	return gangs
}

// gather takes from each pool in turn what count makes of its largest even gang, within a limit on them all.
// It reports false if some pool gives none.
func (s *searcher) gather(pools []pool, limit int, count func(most int) int) (cost.Hardware, bool) {
	h := cost.Hardware{MixedNetwork: s.cluster.MixedNetwork}
	for _, p := range pools {
		layout := p.even(min(count(p.tiers()[0].gpus()), limit-h.GPUs()))
		if layout == nil {
			return h, false
		}
		h.Nodes = append(h.Nodes, p.take(layout)...)
	}
	return h, true
}
