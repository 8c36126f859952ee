package shard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

const (
	// mostSegments bounds the size of the linear program.
	mostSegments = 6
	// leastWeight is the share of the model below which a run is never worth a cut.
	leastWeight = 0.002
)

// run is operators up to an end, weighed by their share of the FLOPs and of the parameters.
type run struct {
	end    int
	weight float64
}

// findSegments cuts the graph between the model's blocks. The lightest neighbours are joined until there are few enough.
func (g *Graph) findSegments() {
	runs := g.runs()
	for len(runs) > mostSegments {
		lightest := 0
		for i := range len(runs) - 1 {
			if runs[i].weight+runs[i+1].weight < runs[lightest].weight+runs[lightest+1].weight {
				lightest = i
			}
		}
		runs[lightest+1].weight += runs[lightest].weight
		runs = slices.Delete(runs, lightest, lightest+1)
	}
	g.segments = max(1, len(runs))
	for i := range g.ops {
		g.ops[i].segment = slices.IndexFunc(runs, func(r run) bool { return i < r.end })
	}
}

// runs starts a run at each block that has parameters and is unlike the last such.
func (g *Graph) runs() (runs []run) {
	var last string
	flops, params := 1.0, 1+g.Parameters()
	for i := range g.ops {
		flops += g.ops[i].flops
	}
	for first, end := 0, 0; first < len(g.ops); first = end {
		var weight float64
		var signature strings.Builder
		for end = first; end < len(g.ops) && g.ops[end].block == g.ops[first].block; end++ {
			weight += g.ops[end].flops / flops
			for _, index := range g.ops[end].in {
				if t := &g.tensors[index]; t.role == parameter {
					weight += t.elements() / float64(t.uses) / params
					fmt.Fprint(&signature, g.ops[end].flops, t.shape)
				}
			}
		}
		if len(runs) == 0 || signature.Len() > 0 && signature.String() != last && runs[len(runs)-1].weight >= leastWeight {
			runs = append(runs, run{})
		}
		last = cmp.Or(signature.String(), last)
		runs[len(runs)-1] = run{end, runs[len(runs)-1].weight + weight}
	}
	return runs
}

// storage is the segment of parameters that are stored in shards and gathered for use.
func (g *Graph) storage() int { return g.segments }
