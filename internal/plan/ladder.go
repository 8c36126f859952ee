package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/units"
)

// families lists the ways to split a job over a gang. The best of each family goes on the menu.
func (n *Needs) families(h cost.Hardware) [][]Recipe {
	gpus, plain := h.GPUs(), Recipe{Uneven: len(h.Nodes) > 1}
	if n.GrowBatch && n.may(Grow) && gpus > n.MinGPUs {
		if gpus%n.MinGPUs != 0 {
			return nil
		}
		plain.Growth = gpus / n.MinGPUs
	}
	if gpus == 1 || plain.Uneven {
		return [][]Recipe{{plain}}
	}
	zero2, zero3 := plain, plain
	zero2.ZeRO, zero3.ZeRO = 2, 3
	sharded := []Recipe{zero3}
	if n.Workload != nil {
		sharded = append(sharded, zero2)
	}
	return [][]Recipe{{plain}, sharded, n.modelSplits(h, plain)}
}

// modelSplits lists the tensor and pipeline degrees to try. Tensor shards stay within a node.
func (n *Needs) modelSplits(h cost.Hardware, r Recipe) []Recipe {
	mostTP, mostPP := 1, 1
	if n.may(TP) {
		mostTP = h.Nodes[0].GPUs
	}
	if n.may(PP) {
		if mostPP = h.GPUs(); n.Workload != nil {
			mostPP = n.Workload.Model.Blocks()
		}
	}
	var splits []Recipe
	for _, tp := range cost.Divisors(h.Nodes[0].GPUs, mostTP) {
		if n.Workload != nil && !n.Workload.Model.Shape.Splits(tp) {
			continue
		}
		for _, pp := range cost.Divisors(h.GPUs()/tp, mostPP) {
			r.TP, r.PP, r.ZeRO = aboveOne(tp), aboveOne(pp), 0
			if tp*pp == h.GPUs() || tp*pp > 1 && (n.may(DDP) || !n.may(FSDP)) {
				splits = append(splits, r)
			}
			if r.ZeRO = 3; tp*pp > 1 && tp*pp < h.GPUs() {
				splits = append(splits, r)
			}
		}
	}
	return splits
}

func aboveOne(degree int) int {
	if degree > 1 {
		return degree
	}
	return 0
}

// halvings lists a shape, and then its forms with ever smaller passes.
func (n *Needs) halvings(s Shape) []Shape {
	forms := []Shape{s}
	for n.pass(s) > 1 {
		s.Recipe.MicroBatch = (n.pass(s) + 1) / 2
		s.Recipe.MicroBatch = n.pass(s) // which may be less, to divide the share
		forms = append(forms, s)
	}
	return forms
}

// ladder lists ever leaner forms of a shape: smaller passes, then recomputation, then offloading.
// It leaves out those that the job cannot run.
func (n *Needs) ladder(s Shape) []Shape {
	rungs := n.halvings(s)
	s = rungs[len(rungs)-1]
	if s.Recipe.Recompute = n.may(Recompute); s.Recipe.Recompute {
		rungs = append(rungs, s)
	}
	s.Recipe.Offload = true
	return slices.DeleteFunc(append(rungs, s), func(s Shape) bool { return !n.permits(s) || n.tooBig(s) })
}

// costPlan is a shape as the cost model knows it.
func (n *Needs) costPlan(h cost.Hardware, s Shape) cost.Plan {
	r := s.Recipe
	p := cost.Plan{DP: r.Replicas(s.GPUs), TP: max(1, r.TP), PP: max(1, r.PP), ZeRO: r.ZeRO, MicroBatch: max(1, n.pass(s)), Uneven: r.Uneven}
	if r.Recompute {
		p.Recompute = cost.Full
	}
	if r.Offload {
		p.OffloadCPUs = cmp.Or(h.Nodes[0].Host.CPUs/h.Nodes[0].GPUs, 1)
	}
	return p
}

// blocksPerStage returns a pipeline's cut in the terms of the Python package, or nil to have it cut evenly.
func blocksPerStage(m *model.Model, stages []cost.Stage, a *Abilities) []int {
	if len(stages) < 2 || a != nil && a.Blocks != m.Blocks() {
		return nil
	}
	blocks, order := make([]int, len(stages)), m.Order
	for i, stage := range stages {
		for _, kind := range order[:stage.Layers] {
			if m.Kinds[kind].Role == model.Block {
				blocks[i]++
			}
		}
		order = order[stage.Layers:]
	}
	// The cost model may give the head a stage to itself, and the package wants a block in each.
	for i := range blocks {
		if blocks[i] == 0 {
			blocks[slices.Index(blocks, slices.Max(blocks))]--
			blocks[i]++
		}
	}
	return blocks
}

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
	rate := func(g cluster.GPU) float64 { return max(g.FP16, g.FP32) }
	return rate(gpu) / rate(slices.MaxFunc(c.Types, func(a, b cluster.GPU) int { return cmp.Compare(rate(a), rate(b)) }))
}

// guessStep is the belief about a job whose model is not known: a second a step on one of the cluster's
// fastest GPUs, Amdahl's law from there, and a usual cost for each thing that the plan adds.
func (n *Needs) guessStep(c *cluster.Cluster, h cost.Hardware, s Shape) units.Seconds {
	const crossing, sharding, tensor, halving, recomputing, offloading = 1.2, 1.1, 1.25, 1.03, 4.0 / 3, 1.5
	speed, r := 0.0, s.Recipe
	for _, nodes := range h.Nodes {
		speed += relativeSpeed(c, nodes.GPU) * float64(nodes.Count*nodes.GPUs) / float64(s.GPUs)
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
