package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan/cost"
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
		mostPP = h.GPUs()
		if n.Workload != nil {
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
			r.ZeRO = 3
			if tp*pp > 1 && tp*pp < h.GPUs() {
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
	for n.pass(s) > 1 && !n.Abilities.FixesPasses() {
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
	s.Recipe.Recompute = n.may(Recompute)
	if s.Recipe.Recompute {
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
