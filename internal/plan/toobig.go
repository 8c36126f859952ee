package plan

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// tooBig reports whether a plan is no leaner than one that ran out of memory on the same type of GPU.
// Each failure cuts the passes harder than the last, so that few restarts are spent on them.
// That is a guess, so a shape that has trained is ruled out only by its own failure.
func (s *searcher) tooBig(h cost.Hardware, p cost.Plan) bool {
	if len(s.script.TooBig) == 0 {
		return false
	}
	shape := s.shapeOn(h, p.String())
	if slices.Contains(s.script.TooBig, shape) {
		return true
	}
	if slices.ContainsFunc(s.script.Speeds, func(m Measurement) bool { return m.Shape == shape }) {
		return false
	}
	failures := 0
	for i, failed := range s.failed {
		if s.script.TooBig[i].GPU != shape.GPU {
			continue
		}
		failures++
		was := s.pass(failed)
		fewerSamples := was > 1 && p.MicroBatch <= max(1, was>>failures)
		fewerTokens := p.CP > failed.CP || p.SeqParallel && !failed.SeqParallel
		leaner := fewerSamples || fewerTokens && p.MicroBatch <= max(1, was) || stateShare(p) < stateShare(failed) || p.Recompute > failed.Recompute
		if !leaner && p.Program == failed.Program {
			return true
		}
	}
	return false
}

// skipsARung reports whether a plan takes a costly way to save memory before the cheaper ones. Where memory cannot be
// predicted, or was predicted wrongly, each try costs a restart. So the order is smaller passes, recomputation, offloading.
func (s *searcher) skipsARung(h cost.Hardware, p cost.Plan) bool {
	if s.predicts(h) && len(s.script.TooBig) == 0 || p.Recompute == cost.KeepAll && p.OffloadCPUs == 0 {
		return false
	}
	canCut := p.MicroBatch > 1 && !s.script.Abilities.FixesPasses()
	return canCut || p.OffloadCPUs > 0 && p.Recompute < cost.Full && s.may(Recompute)
}

// stateShare is the part of the weights, gradients and Adam's two moments that one GPU keeps.
func stateShare(p cost.Plan) float64 {
	weights, gradients, moments, replicas := 1.0, 1.0, 2.0, float64(p.DP*max(1, p.CP))
	if p.ZeRO >= 1 || p.Program {
		moments /= replicas
	}
	if p.ZeRO >= 2 || p.Program {
		gradients /= replicas
	}
	if p.ZeRO == 3 || p.Program {
		weights /= replicas
	}
	if p.OffloadCPUs > 0 {
		moments = 0
	}
	return (weights + gradients + moments) / 4 / float64(p.TP*p.PP)
}
