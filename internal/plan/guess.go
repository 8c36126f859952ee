package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// amdahl is the step time on some GPUs that is expected before any is measured, as a share of that on one.
func amdahl(gpus float64) float64 {
	const serialShare = 0.1
	return serialShare + (1-serialShare)/gpus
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

// guessStep is the belief about a job whose model is not known: a second a step on one of the cluster's
// fastest GPUs, Amdahl's law from there, and a usual cost for each thing that the plan adds.
func (n *Needs) guessStep(c *cluster.Cluster, h cost.Hardware, s Shape) units.Seconds {
	const crossing, sharding, tensor, halving, recomputing, offloading = 1.2, 1.1, 1.25, 1.03, 4.0 / 3, 1.5
	speed, r := 0.0, s.Recipe
	for _, nodes := range h.Nodes {
		speed += relativeSpeed(c, nodes.GPU) * float64(nodes.TotalGPUs()) / float64(s.GPUs)
	}
	step := amdahl(float64(s.GPUs)) / speed
	pay := func(applies bool, factor float64) {
		if applies {
			step *= factor
		}
	}
	passes := float64(max(1, n.share(s))) / float64(max(1, n.pass(s)))
	pay(len(h.Nodes) > 1 || h.Nodes[0].Count > 1, crossing)
	pay(r.ZeRO > 0, sharding)
	pay(r.TP > 0, math.Pow(tensor, math.Log2(float64(r.TP))))
	pay(r.PP > 0, 1+float64(r.PP-1)/passes)
	pay(r.MicroBatch > 0, math.Pow(halving, math.Log2(passes)))
	pay(r.Recompute, recomputing)
	pay(r.Offload, offloading)
	return units.Seconds(step)
}
