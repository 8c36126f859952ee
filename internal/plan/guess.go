package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// Amdahl is the step time on some GPUs that is expected before any is measured, as a share of that on one.
func Amdahl(gpus int) units.Seconds {
	const serialShare = 0.1
	return serialShare + (1-serialShare)/units.Seconds(gpus)
}

// relativeSpeed guesses a type's speed as a share of that of the cluster's fastest.
func relativeSpeed(c *cluster.Cluster, gpu cluster.GPU) float64 {
	if !gpu.HasFigures() {
		return 1
	}
	return peak(gpu) / peak(slices.MaxFunc(c.Types, func(a, b cluster.GPU) int { return cmp.Compare(peak(a), peak(b)) }))
}

// peak is the FLOPs a second by which types are ranked.
func peak(gpu cluster.GPU) float64 { return max(gpu.FP16, gpu.FP32) }

// guess is tune where the cost model does not apply.
func (s *searcher) guess(h cost.Hardware, splits []cost.Plan, winner *Candidate) {
	for _, split := range splits {
		for _, size := range s.passSizes(split) {
			p := s.withPasses(split, size)
			for p.Recompute = cost.KeepAll; p.Recompute <= cost.Full; p.Recompute++ {
				// Without a model, nothing tells how much a halfway saving would free, so it takes the whole one if it may.
				halfway := p.ZeRO%3 != 0 && s.may(FSDP) || p.Recompute == cost.Selective && s.may(Recompute)
				if !halfway && s.allows(h, p) && !s.tooBig(h, p) && !s.skipsARung(h, p) {
					winner.consider(s.predict(h, p))
				}
			}
		}
	}
}

// guessStep takes a second a step on one of the cluster's fastest GPUs, Amdahl's law from there, and a usual cost for each thing that the plan adds.
func (s *searcher) guessStep(h cost.Hardware, p cost.Plan) units.Seconds {
	const crossing, sharding, tensor, halving, recomputing, offloading = 1.2, 1.1, 1.25, 1.03, 4.0 / 3, 1.5
	speed := 0.0
	for _, nodes := range h.Nodes {
		speed += relativeSpeed(s.cluster, nodes.GPU) * float64(nodes.TotalGPUs()) / float64(h.GPUs())
	}
	step := float64(Amdahl(h.GPUs())) / speed * float64(max(1, p.Growth))
	pay := func(applies bool, factor float64) {
		if applies {
			step *= factor
		}
	}
	passes := float64(cmp.Or(s.share(p), s.script.MicroBatch, 1)) / float64(p.MicroBatch)
	pay(len(h.Nodes) > 1 || h.Nodes[0].Count > 1, crossing)
	pay(p.ZeRO > 0, sharding)
	pay(p.TP > 1, math.Pow(tensor, math.Log2(float64(p.TP))))
	pay(p.CP*p.EP > 1, tensor)
	pay(p.PP > 1, 1+float64(p.PP-1)/passes)
	pay(!p.OwnPasses, math.Pow(halving, math.Log2(passes)))
	pay(p.Recompute != cost.KeepAll, recomputing)
	pay(p.OffloadCPUs > 0, offloading)
	return units.Seconds(step)
}
