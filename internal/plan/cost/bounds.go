package cost

import (
	"math"

	"github.com/motley-scheduler/motley/internal/units"
)

// Bounds that are quick to find, so that a search need not estimate every plan.

// LeastPass is the time of one micro-batch through the whole model on these nodes, with no traffic
// between them. Only the plan's TP, CP, EP, micro-batch and recomputation count.
func (p *Predictor) LeastPass(n Nodes, plan Plan) float64 {
	plan.DP, plan.PP, plan.Stages, n.Count = 1, 1, nil, 1
	p.run.lay(Hardware{Nodes: []Nodes{n}}, plan)
	return p.run.span(0, 0, len(p.Model.Order))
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
	for kind := range p.Model.Kinds {
		l, n := &p.Model.Kinds[kind], p.before[kind][len(p.Model.Order)]/float64(r.TP*r.PP)
		held.all.dense += n * float64(l.Params-l.Routed)
		held.all.routed += n * float64(l.Routed) / float64(r.EP)
	}
	held.trained = params{r.trainedOf(held.all.dense), r.trainedOf(held.all.routed)}

	least, width, rank := Least{EachPass: math.Inf(1), EachStep: math.Inf(1)}, r.DP*r.TP*r.CP, 0
	t := table{placement: placement{dp: r.DP, tp: r.TP}}
	for t.nodes = range h.Nodes {
		t.fabric = r.fabricOf(rank/width*width, rank/width*width+width)
		least.EachPass, least.EachStep = min(least.EachPass, r.passTraffic(&t, held)), min(least.EachStep, r.stepTraffic(&t, held))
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
