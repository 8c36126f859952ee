package plan

import (
	"maps"
	"math"
	"math/bits"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// mostCellStages bounds the 2^S plans that a Cell's estimate is assembled from.
const mostCellStages = 8

// cell is Crius's unit of search: GPUs of one type cut into stages, with only each stage's DP × TP left open.
type cell struct {
	hardware       cost.Hardware
	layers, widths []int
	// What the paper holds fixed: the sequences in a pass, and recomputation.
	wave      int
	recompute cost.Recompute
}

// cells lists the Cells of a gang whose size is a power of two.
func (s *searcher) cells(h cost.Hardware) []cell {
	var cells []cell
	gpus := h.GPUs()
	for stages := 1; isPowerOfTwo(gpus) && len(h.Nodes) == 1 && stages <= min(gpus, s.mostStages, mostCellStages); stages *= 2 {
		c := cell{hardware: h}
		c.layers, c.widths = s.determineStages(h, stages)
		widest := slices.Max(c.widths)
		dividesBatch := min(widest, 1<<bits.TrailingZeros(uint(s.Workload.GlobalBatch)))
		for _, c.wave = range slices.Compact([]int{dividesBatch, widest, 4 * widest, 16 * widest}) {
			for _, c.recompute = range []cost.Recompute{cost.KeepAll, cost.Full} {
				if s.Workload.GlobalBatch%c.wave == 0 {
					cells = append(cells, c)
				}
			}
		}
	}
	return cells
}

func isPowerOfTwo(n int) bool { return n&(n-1) == 0 }

// determineStages cuts the layers into stages of like time on one GPU, and gives each the power of two nearest its share.
func (s *searcher) determineStages(h cost.Hardware, stages int) (layers, widths []int) {
	one := h.Nodes[0]
	one.Count, one.GPUs, one.GPU.LinkBandwidth = 1, stages, math.Inf(1)
	b := s.predictor.Explain(alone(one), cost.Plan{DP: 1, TP: 1, PP: stages, MicroBatch: 1})
	total, shares := 0.0, make([]float64, stages)
	for i, place := range b.Places {
		layers, total = append(layers, b.Stages[i].Layers), total+float64(place.Pass)
	}
	for i, place := range b.Places {
		shares[i] = float64(h.GPUs()) * float64(place.Pass) / total
	}
	return layers, nearestPowers(shares, h.GPUs())
}

// nearestPowers returns the powers of two that add up to total and are least far from the shares, in squares.
func nearestPowers(shares []float64, total int) []int {
	type choice struct {
		widths []int
		miss   float64
	}
	byUsed := map[int]choice{0: {}}
	for _, share := range shares {
		next := map[int]choice{}
		for _, used := range slices.Sorted(maps.Keys(byUsed)) {
			for width := 1; used+width <= total; width *= 2 {
				miss := byUsed[used].miss + math.Pow(share-float64(width), 2)
				if rival, ok := next[used+width]; !ok || miss < rival.miss {
					next[used+width] = choice{append(slices.Clone(byUsed[used].widths), width), miss}
				}
			}
		}
		byUsed = next
	}
	return byUsed[total].widths
}

// tensorDegrees lists the TP degrees that each stage can take, least first.
func (s *searcher) tensorDegrees(c cell) [][]int {
	options := make([][]int, len(c.widths))
	for i, width := range c.widths {
		options[i] = slices.DeleteFunc(cost.Divisors(width, c.hardware.Nodes[0].GPUs), func(tp int) bool {
			return !s.Workload.Model.Shape.Splits(tp) || c.wave%(width/tp) != 0
		})
	}
	return options
}

// searchCell tries every way to give each stage one of its options.
func (s *searcher) searchCell(c cell, options [][]int) (winner Candidate) {
	var choose func(chosen []cost.Stage)
	choose = func(chosen []cost.Stage) {
		if i := len(chosen); i < len(options) {
			for _, tp := range options[i] {
				choose(append(chosen, cost.Stage{Layers: c.layers[i], DP: c.widths[i] / tp, TP: tp}))
			}
			return
		}
		lead := slices.MaxFunc(chosen, func(a, b cost.Stage) int { return a.DP - b.DP })
		winner.consider(s.predict(c.hardware, cost.Plan{
			DP: lead.DP, TP: lead.TP, PP: len(chosen), ZeRO: min(1, lead.DP-1), MicroBatch: c.wave / lead.DP, Recompute: c.recompute,
			SeqParallel: slices.ContainsFunc(chosen, func(s cost.Stage) bool { return s.TP > 1 }), Stages: slices.Clone(chosen),
		}))
	}
	choose(make([]cost.Stage, 0, len(options)))
	return winner
}

// assemble is a Cell's estimate: the best plan in which each stage is as data-parallel, or as tensor-parallel, as it can be.
func (s *searcher) assemble(c cell) Candidate {
	options := s.tensorDegrees(c)
	for i, tps := range options {
		if len(tps) > 2 {
			options[i] = []int{tps[0], tps[len(tps)-1]}
		}
	}
	return s.searchCell(c, options)
}

// refine searches, for each stage, only the half of its options on the side that the estimate favours.
func (s *searcher) refine(c cell, estimate Candidate) Candidate {
	options := s.tensorDegrees(c)
	for i, tps := range options {
		options[i] = tps[(len(tps)-1)/2:]
		if estimate.Stages[i].TP == tps[0] {
			options[i] = tps[:len(tps)/2+1]
		}
	}
	return s.searchCell(c, options)
}

// cellGuided estimates every Cell, and refines only the best.
func (s *searcher) cellGuided(h cost.Hardware) Candidate {
	var chosen cell
	var best Candidate
	for _, c := range s.cells(h) {
		if estimate := s.assemble(c); estimate.found() && estimate.Beats(&best.Estimate) {
			chosen, best = c, estimate
		}
	}
	if !best.found() {
		return best
	}
	return s.refine(chosen, best)
}
