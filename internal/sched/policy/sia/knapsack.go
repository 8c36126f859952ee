package sia

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
)

const (
	// optimalityGap is the one at which the authors stop their solver.
	optimalityGap = 1e-4
	// The search is exact unless more than beamWidth answers are alive at once, or it gives up after
	// patience rows in which it found nothing better.
	beamWidth, patience = 32, 16
)

// choice is a configuration and its value over being idle. The zero value is being idle.
type choice struct {
	size  *sched.Size
	value float64
}

func (c choice) profit(prices []float64) float64 {
	if c.size == nil {
		return 0
	}
	return c.value - prices[c.size.Type]*float64(c.size.GPUs)
}

func (c choice) spend(free []int, times int) {
	if c.size != nil {
		free[c.size.Type] -= times * c.size.GPUs
	}
}

func mostProfitable(row []choice, prices []float64) (best choice) {
	most := 0.0
	for _, c := range row {
		if profit := c.profit(prices); profit > most {
			best, most = c, profit
		}
	}
	return best
}

// solve picks at most one choice of each row, for the greatest value within each type's capacity.
//
// The linear relaxation prices the GPUs. At those prices every row has a best choice, and an answer
// falls short of the relaxation's bound by the profit that it gives up, plus the price of the GPUs
// that it leaves idle. So only rows with a near tie need be searched, nearest first.
func solve(rows [][]choice, capacity []int) []choice {
	relaxed := relax(rows, capacity)
	s := &search{prices: relaxed.Prices, shortfall: math.Inf(1), seen: map[uint64]int{}}
	root := answer{free: slices.Clone(capacity)}
	base, regrets, order := make([]choice, len(rows)), make([]float64, len(rows)), make([]int, len(rows))
	for i, row := range rows {
		base[i], order[i] = mostProfitable(row, s.prices), i
		base[i].spend(root.free, 1)
		regrets[i] = s.regret(row, base[i])
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(regrets[a], regrets[b]), b-a) })
	s.offer(root)
	s.offer(greedy(rows, base, order, s.prices, capacity))

	beam, fruitless := []answer{root}, 0
	for _, i := range order {
		before := s.shortfall
		if max(regrets[i], optimalityGap*relaxed.Bound) >= before || fruitless == patience {
			break
		}
		beam = s.extend(beam, i, rows[i], base[i])
		fruitless++
		if s.shortfall < before {
			fruitless = 0
		}
	}
	for swap := s.best; swap != nil; swap = swap.earlier {
		base[swap.row] = swap.choice
	}
	return base
}

func relax(rows [][]choice, capacity []int) paper.Solution {
	limits := make([]float64, len(capacity))
	for kind, gpus := range capacity {
		limits[kind] = float64(gpus)
	}
	return paper.Decompose(limits, optimalityGap/4, func(prices []float64) paper.Response {
		response := paper.Response{Usage: make([]float64, len(capacity))}
		for _, row := range rows {
			if best := mostProfitable(row, prices); best.size != nil {
				response.Value += best.value
				response.Usage[best.size.Type] += float64(best.size.GPUs)
			}
		}
		return response
	})
}

// answer is the best choice of every row, but for some swaps. It may be over capacity.
type answer struct {
	swaps *swap
	free  []int
	loss  float64 // profit given up by the swaps
	rank  float64 // loss, plus the price of its distance from a full cluster
}

type swap struct {
	row     int
	choice  choice
	earlier *swap
}

// greedy finds a first answer within capacity: the surest rows choose first, among what is left.
func greedy(rows [][]choice, base []choice, order []int, prices []float64, capacity []int) answer {
	a := answer{free: slices.Clone(capacity)}
	var fitting []choice
	for _, i := range slices.Backward(order) {
		fitting = slices.DeleteFunc(append(fitting[:0], rows[i]...), func(c choice) bool { return c.size.GPUs > a.free[c.size.Type] })
		chosen := mostProfitable(fitting, prices)
		chosen.spend(a.free, 1)
		if chosen != base[i] {
			a.swaps = &swap{i, chosen, a.swaps}
			a.loss = a.loss + base[i].profit(prices) - chosen.profit(prices)
		}
	}
	return a
}

type search struct {
	prices    []float64
	best      *swap
	shortfall float64        // of the best answer within capacity, from the bound
	seen      map[uint64]int // where in the beam the answer with each use of GPUs is
}

// regret returns the least profit that a row gives up by leaving its best choice.
func (s *search) regret(row []choice, best choice) float64 {
	second := math.Inf(-1)
	if best.size != nil {
		second = 0
	}
	for _, c := range row {
		if c != best {
			second = max(second, c.profit(s.prices))
		}
	}
	return best.profit(s.prices) - second
}

// offer ranks an answer, and keeps it if it is the best so far within capacity.
func (s *search) offer(a answer) float64 {
	rank := a.loss
	for kind, free := range a.free {
		rank += s.prices[kind] * math.Abs(float64(free))
	}
	if rank < s.shortfall && slices.Min(a.free) >= 0 {
		s.best, s.shortfall = a.swaps, rank
	}
	return rank
}

// extend adds to the beam the answers that swap one more row. Of those that use the same GPUs, the best is kept.
func (s *search) extend(beam []answer, i int, row []choice, base choice) []answer {
	clear(s.seen)
	for at := range beam {
		beam[at].rank = s.offer(beam[at])
		s.seen[fingerprint(beam[at].free)] = at
	}
	parents, free := slices.Clone(beam), make([]int, len(s.prices))
	for _, c := range append(row, choice{}) {
		loss := base.profit(s.prices) - c.profit(s.prices)
		if c == base || loss >= s.shortfall {
			continue
		}
		for _, parent := range parents {
			copy(free, parent.free)
			base.spend(free, -1)
			c.spend(free, 1)
			key, total := fingerprint(free), parent.loss+loss
			at, seen := s.seen[key]
			if total >= s.shortfall || seen && beam[at].loss <= total {
				continue
			}
			if !seen {
				at = len(beam)
				s.seen[key] = at
				beam = append(beam, answer{})
			}
			beam[at] = answer{swaps: &swap{i, c, parent.swaps}, free: slices.Clone(free), loss: total}
			beam[at].rank = s.offer(beam[at])
		}
	}
	beam = slices.DeleteFunc(beam, func(a answer) bool { return a.loss >= s.shortfall })
	if len(beam) > beamWidth {
		slices.SortFunc(beam, func(a, b answer) int { return cmp.Compare(a.rank, b.rank) })
		beam = beam[:beamWidth]
	}
	return beam
}

func fingerprint(free []int) (hash uint64) {
	const multiplier = 0x9e3779b97f4a7c15
	for _, gpus := range free {
		hash = (hash + uint64(gpus)) * multiplier
	}
	return hash
}
