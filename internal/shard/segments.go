package shard

import (
	"fmt"
	"slices"
	"strings"
)

// mostSegments bounds the size of the linear program.
const mostSegments = 6

// findSegments cuts the graph between the model's blocks. A run of like blocks is one segment, and the lightest
// neighbours are joined until there are few enough.
func (g *Graph) findSegments() {
	type run struct {
		end           int
		flops, params float64
	}
	var runs []run
	var total run
	last := ""
	for first, end := 0, 0; first < len(g.ops); first = end {
		var own run
		var signature strings.Builder
		for end = first; end < len(g.ops) && g.ops[end].block == g.ops[first].block; end++ {
			own.flops += g.ops[end].flops
			for _, t := range g.ops[end].in {
				if g.tensors[t].role == parameter {
					own.params += g.tensors[t].bytes
					fmt.Fprint(&signature, g.ops[end].flops, g.tensors[t].shape)
				}
			}
		}
		if len(runs) == 0 || signature.Len() > 0 && signature.String() != last {
			runs, last = append(runs, run{}), signature.String()
		}
		r := &runs[len(runs)-1]
		r.end, r.flops, r.params = end, r.flops+own.flops, r.params+own.params
		total.flops, total.params = total.flops+own.flops, total.params+own.params
	}
	weight := func(i int) float64 {
		return (runs[i].flops+runs[i+1].flops)/max(1, total.flops) + (runs[i].params+runs[i+1].params)/max(1, total.params)
	}
	for len(runs) > mostSegments {
		lightest := 0
		for i := range len(runs) - 1 {
			if weight(i) < weight(lightest) {
				lightest = i
			}
		}
		runs[lightest+1].flops += runs[lightest].flops
		runs[lightest+1].params += runs[lightest].params
		runs = slices.Delete(runs, lightest, lightest+1)
	}
	g.segments = max(1, len(runs))
	for i := range g.ops {
		g.ops[i].segment = slices.IndexFunc(runs, func(r run) bool { return i < r.end })
	}
}

// storage is the segment of parameters that are stored in shards and gathered for use.
func (g *Graph) storage() int { return g.segments }
