package gavel

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
)

const solverGap = 1e-6

// claim is a row of Gavel's linear program, which stands for count identical jobs.
type claim struct {
	gpus, count float64
	// gains has what the job gets from all of its time on each type: 0 where it cannot run.
	gains []float64
}

func (c claim) most() float64 { return slices.Max(c.gains) }

func (c claim) tied() bool {
	return slices.Contains(c.gains[slices.Index(c.gains, c.most())+1:], c.most())
}

// waterFill returns each claim's share of time on each type. It maximises the least gain. Claims that
// then have all the time on their best type can gain no more, and the rest go on rising together.
func waterFill(claims []claim, capacity []float64) [][]float64 {
	order := make([]int, len(claims))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(claims[a].most(), claims[b].most()) })
	sorted := make([]claim, len(claims))
	for at, i := range order {
		sorted[at] = claims[i]
	}
	// A claim with two best types has no one way to be sated, so the filling stops at it.
	satiable := slices.IndexFunc(sorted, claim.tied)
	if satiable < 0 {
		satiable = len(sorted)
	}
	shares, rising := fillAbove(sorted, 0, capacity)
	if rising && satiable > 0 {
		sated := 1 + sort.Search(satiable-1, func(n int) bool {
			_, rising := fillAbove(sorted, n+1, capacity)
			return !rising
		})
		shares, _ = fillAbove(sorted, sated, capacity)
	}
	unsorted := make([][]float64, len(claims))
	for at, i := range order {
		unsorted[i] = shares[at]
	}
	return unsorted
}

// fillAbove gives the first sated claims all they can use, and solves for the rest. It reports
// whether the next claim is then sated too.
func fillAbove(claims []claim, sated int, capacity []float64) (shares [][]float64, rising bool) {
	left := slices.Clone(capacity)
	for _, c := range claims[:sated] {
		share, best := make([]float64, len(left)), slices.Index(c.gains, c.most())
		share[best], left[best] = 1, left[best]-c.gpus*c.count
		shares = append(shares, share)
	}
	if sated == len(claims) {
		return shares, false
	}
	overdrawn := slices.Min(left) < 0
	for kind := range left {
		left[kind] = max(0, left[kind])
	}
	rest, level := maxMin(claims[sated:], left)
	return append(shares, rest...), !overdrawn && level >= claims[sated].most()*(1-2*solverGap)
}

// maxMin maximises the level that every claim's gain reaches.
func maxMin(claims []claim, capacity []float64) (shares [][]float64, level float64) {
	p := &program{claims: claims, ceiling: math.Inf(1)}
	for _, c := range claims {
		p.ceiling = min(p.ceiling, c.most())
		shares = append(shares, make([]float64, len(capacity)))
	}
	solution := paper.Decompose(capacity, solverGap, func(prices []float64) paper.Response {
		usage := make([]float64, len(capacity))
		level := p.respond(prices, func(i, kind int, share float64) { usage[kind] += share * claims[i].gpus * claims[i].count })
		return paper.Response{Value: level / p.ceiling, Usage: usage}
	})
	for _, part := range solution.Parts {
		p.respond(part.Prices, func(i, kind int, share float64) { shares[i][kind] += part.Weight * share })
	}
	return shares, solution.Value * p.ceiling
}

type program struct {
	claims  []claim
	ceiling float64 // the level at which some claim has all it can use

	edges, bends []edge // scratch
}

// edge is a stretch of the cheapest way to raise a claim's gain, by moving its time from one type
// (or from idleness, -1) to a faster one.
type edge struct {
	claim, from, to int
	low, high       float64 // the gain at either end
	steeper         float64 // the cost of a unit of gain, less that on the edge before
}

// respond returns the level that is worth most above its cost at some prices, and reports the
// cheapest shares that reach it. Each claim's cost is convex in the level, so their sum is too.
func (p *program) respond(prices []float64, report func(claim, kind int, share float64)) float64 {
	p.edges, p.bends = p.edges[:0], p.bends[:0]
	for i := range p.claims {
		p.trace(i, prices)
	}
	level, slope, worth := 0.0, 0.0, 1/p.ceiling
	for _, e := range p.edges {
		if e.from < 0 {
			slope += e.steeper
		} else {
			p.bends = append(p.bends, e)
		}
	}
	if slope > worth {
		return 0
	}
	level = p.ceiling
	slices.SortFunc(p.bends, func(a, b edge) int { return cmp.Compare(a.low, b.low) })
	for _, e := range p.bends {
		slope += e.steeper
		if slope > worth {
			level = e.low
			break
		}
	}
	for _, e := range p.edges {
		if e.low < level && level <= e.high {
			moved := (level - e.low) / (e.high - e.low)
			report(e.claim, e.to, moved)
			if e.from >= 0 {
				report(e.claim, e.from, 1-moved)
			}
		}
	}
	return level
}

// trace appends the lower convex hull of a claim's cost against its gain, up to the ceiling.
func (p *program) trace(i int, prices []float64) {
	c := &p.claims[i]
	from, gain, cost, slope := -1, 0.0, 0.0, 0.0
	for gain < p.ceiling {
		to, least := -1, math.Inf(1)
		for kind, g := range c.gains {
			if g <= gain {
				continue
			}
			if s := (prices[kind] - cost) / (g - gain); s < least || s == least && g > c.gains[to] {
				to, least = kind, s
			}
		}
		p.edges = append(p.edges, edge{i, from, to, gain, c.gains[to], (least - slope) * c.gpus * c.count})
		from, gain, cost, slope = to, c.gains[to], prices[to], least
	}
}
