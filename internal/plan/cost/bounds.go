package cost

import (
	"math"

	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/units"
)

// Bounds that are quick to find, so that a search need not estimate every plan.

// passKey is all that a pass depends on, if it sends nothing between nodes.
type passKey struct {
	gpu                             string
	perNode, tp, cp, ep, microBatch int
	recompute                       Recompute
	seqParallel, sharded            bool
}

// passTime is that of one micro-batch through the whole model, through its quickest block, and through the least that a last stage holds.
type passTime struct{ whole, block, last float64 }

func (p *Predictor) leastPass(n *Nodes, plan *Plan) passTime {
	key := passKey{n.GPU.Name, n.GPUs, plan.TP, plan.CP, plan.EP, plan.MicroBatch, plan.Recompute, plan.SeqParallel, p.Package && plan.ZeRO > 0}
	if plan.TP*plan.CP*plan.EP == 1 {
		key.perNode = 0 // the pass uses no link
	}
	pass, known := p.passTimes[key]
	if known {
		return pass
	}
	alone, node := *plan, *n
	alone.DP, alone.PP, alone.Stages, node.Count = 1, 1, nil, 1
	p.run.lay(Hardware{Nodes: []Nodes{node}}, alone)
	layers := len(p.Model.Order)
	pass = passTime{p.run.span(0, 0, layers), math.Inf(1), p.run.span(0, layers-1-p.trailing, layers)}
	for kind, c := range p.run.table(0, 0).layers {
		if p.Model.Kinds[kind].Role == model.Block {
			pass.block = min(pass.block, c.pass)
		}
	}
	p.passTimes[key] = pass
	return pass
}

// LeastPace bounds the time between one micro-batch and the next, and the time that one takes to fill and drain the pipeline.
// It remembers its work, so the profile must not change between calls.
func (p *Predictor) LeastPace(h Hardware, plan *Plan) (pace, crossing float64) {
	speed, least := 0.0, p.leastPass(&h.Nodes[0], plan)
	for i := range h.Nodes {
		pass := p.leastPass(&h.Nodes[i], plan)
		speed += float64(h.Nodes[i].TotalGPUs()) / float64(plan.DP*plan.TP*plan.CP) / pass.whole
		least = passTime{min(least.whole, pass.whole), min(least.block, pass.block), min(least.last, pass.last)}
	}
	if plan.PP == 1 {
		return 1 / speed, least.whole
	}
	return max(1/speed, least.block*float64(ceilDiv(p.blocks, plan.PP)), least.last), least.whole
}

// Least is what a plan's average stage needs, whatever its micro-batch and recomputation.
type Least struct {
	State units.Bytes
	// Data-parallel traffic in seconds, before any of it is hidden.
	EachPass, EachStep float64
	// Update is the time of an offloaded optimiser, which nothing hides.
	Update float64
}

// Least bounds a plan whose stages have the same degrees.
func (p *Predictor) Least(h Hardware, plan Plan) Least {
	r := &p.run
	r.Hardware, r.Plan = h, plan
	r.CP, r.EP = max(1, plan.CP), max(1, plan.EP)
	held := holding{layers: float64(len(p.Model.Order)) / float64(r.PP)}
	t := table{placement: placement{dp: r.DP, tp: r.TP}}
	for kind := range p.Model.Kinds {
		l := &p.Model.Kinds[kind]
		n, dense := p.before[kind][len(p.Model.Order)]/float64(r.PP)/r.shards(&t, l), float64(l.Params-l.Routed)
		held.add(l.Role, n, dense, r.trainedOf(dense))
		held.all.routed += n * float64(l.Routed) / float64(r.EP)
	}
	held.trained.routed = r.trainedOf(held.all.routed)

	least, width, rank := Least{EachPass: math.Inf(1), EachStep: math.Inf(1)}, r.DP*r.TP*r.CP, 0
	for t.nodes = range h.Nodes {
		t.fabric = r.fabricOf(rank/width*width, rank/width*width+width)
		least.EachPass, least.EachStep = min(least.EachPass, r.passTraffic(&t, held).total()), min(least.EachStep, r.stepTraffic(&t, held))
		rank += h.Nodes[t.nodes].TotalGPUs()
	}
	var f Footprint
	r.state(&t, held, &f)
	least.State = f.Total()
	if r.OffloadCPUs > 0 {
		least.Update = r.hostUpdate(r.shard(&t, 1, held.trained))
	}
	return least
}
