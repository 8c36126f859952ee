package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	largestMicroBatch = 1024
	mostChunks        = 4
)

// setting is a split with its micro-batch and interleaving, and a step time that it cannot beat.
type setting struct {
	split              int
	microBatch, chunks int
	floor              units.Seconds
}

// tune improves on the winner, if it can, with the best micro-batch, interleaving and recomputation for
// any of these splits. It tries settings in the order of their floors, until the winner beats those.
func (s *searcher) tune(h cost.Hardware, splits []cost.Plan, winner *Candidate) {
	usable := units.Bytes(0)
	for _, n := range h.Nodes {
		usable += n.GPU.Usable() * units.Bytes(n.TotalGPUs()) / units.Bytes(h.GPUs())
	}
	settings, hopeless := s.settings[:0], []cost.Plan(nil)
	least := make([]cost.Least, len(splits))
	for i, p := range splits {
		least[i] = s.predictor.Least(h, p)
		if least[i].State > usable {
			hopeless = append(hopeless, p)
		} else {
			settings = s.appendSettings(settings, h, p, i, least[i])
		}
	}
	s.settings = settings
	slices.SortFunc(settings, func(a, b setting) int {
		return cmp.Or(cmp.Compare(a.floor, b.floor), a.split-b.split, a.microBatch-b.microBatch, a.chunks-b.chunks)
	})
	// tooLarge has, for each split, a micro-batch that is known not to fit.
	tooLarge := make([]int, len(splits))
	for _, setting := range settings {
		if winner.fasterThan(setting.floor) {
			break
		}
		p := splits[setting.split]
		p.MicroBatch, p.Chunks = setting.microBatch, setting.chunks
		if limit := tooLarge[setting.split]; limit > 0 && p.MicroBatch >= limit {
			continue
		}
		if overflows := s.tryRecomputing(h, p, least[setting.split], winner); overflows && p.Chunks == 1 {
			tooLarge[setting.split] = p.MicroBatch
		}
	}
	for _, p := range hopeless { // the closest of them is still worth reporting
		p.MicroBatch, p.Recompute = 1, cost.Full
		if !winner.found() || !winner.Fits() {
			s.tryRecomputing(h, p, cost.Least{}, winner)
		}
	}
}

// fasterThan reports whether the candidate fits, and has a shorter step than this.
func (c *Candidate) fasterThan(step units.Seconds) bool {
	return c.found() && c.Fits() && c.Step < step
}

func (s *searcher) appendSettings(settings []setting, h cost.Hardware, p cost.Plan, split int, least cost.Least) []setting {
	batch := s.Workload.GlobalBatch
	for _, p.MicroBatch = range s.microBatches {
		if p.MicroBatch*p.DP > batch || !p.Uneven && batch/p.DP%p.MicroBatch != 0 {
			continue
		}
		pace, crossing := s.leastPace(h, p)
		for p.Chunks = 1; p.Chunks <= mostChunks; p.Chunks++ {
			// Interleaving works through the micro-batches in groups of PP.
			if p.Chunks == 1 || p.PP > 1 && p.PP*p.Chunks <= s.blocks && p.Passes(batch)%p.PP == 0 {
				settings = append(settings, setting{split, p.MicroBatch, p.Chunks, s.floor(p, least, pace, crossing)})
			}
		}
	}
	return settings
}

type passKey struct {
	gpu                             string
	perNode, tp, cp, ep, microBatch int
	recompute                       cost.Recompute
}

// leastPace bounds the time between one micro-batch and the next, and the time that one takes to cross the pipeline.
func (s *searcher) leastPace(h cost.Hardware, p cost.Plan) (pace, crossing float64) {
	speed := 0.0
	for i := range h.Nodes {
		n := &h.Nodes[i]
		key := passKey{n.GPU.Name, n.GPUs, p.TP, p.CP, p.EP, p.MicroBatch, p.Recompute}
		pass, known := s.passes[key]
		if !known {
			pass = s.predictor.LeastPass(*n, p)
			s.passes[key] = pass
		}
		speed, crossing = speed+float64(n.TotalGPUs())/float64(p.DP*p.TP*p.CP)/pass, leastStated(crossing, pass)
	}
	return 1 / speed, crossing
}

// floor is a step time that the plan cannot beat.
func (s *searcher) floor(p cost.Plan, least cost.Least, pace, crossing float64) units.Seconds {
	passes := float64(s.Workload.GlobalBatch) / float64(p.DP*p.MicroBatch)
	bubble := max(0, crossing-pace) / float64(max(1, p.Chunks))
	return units.Seconds((passes-1)*max(pace, least.EachPass) + max(pace, least.EachPass, least.EachStep) + bubble)
}

// tryRecomputing tries each level until memory is no longer short, as the rest would only be slower.
// It reports whether even the leanest was tried and did not fit.
func (s *searcher) tryRecomputing(h cost.Hardware, p cost.Plan, least cost.Least, winner *Candidate) (tooLarge bool) {
	for ; p.Recompute <= cost.Full; p.Recompute++ {
		if pace, crossing := s.leastPace(h, p); winner.fasterThan(s.floor(p, least, pace, crossing)) {
			return false
		}
		if !s.allows(p) {
			continue
		}
		c := s.predict(h, p)
		if !hostHolds(c) {
			return true
		}
		winner.consider(c)
		if c.Strain == 0 || winner.fasterThan(c.Relaxed) {
			return false
		}
		tooLarge = !c.Fits()
		if p.PP > 1 {
			if squeezed, ok := s.predictor.Squeeze(h, p); ok {
				winner.consider(Candidate{squeezed, h})
				tooLarge = false
			}
		}
	}
	return tooLarge
}

// hostHolds reports whether the nodes have room for an offloaded optimiser.
// One that does not state its memory is taken to have as much as large servers do.
func hostHolds(c Candidate) bool {
	const usualPerGPU = 256 * units.GiB
	return c.HostMemory == 0 || !slices.ContainsFunc(c.Hardware.Nodes, func(n cost.Nodes) bool {
		return c.HostMemory > cmp.Or(n.Host.Memory/units.Bytes(n.GPUs), usualPerGPU)
	})
}
