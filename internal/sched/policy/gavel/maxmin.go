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
	// share is the answer: the part of each job's time that it spends on each type.
	share []float64
}

func (c claim) most() float64 { return slices.Max(c.gains) }

func (c claim) tied() bool {
	return slices.Contains(c.gains[slices.Index(c.gains, c.most())+1:], c.most())
}

// waterFill sorts the claims and sets their shares. It maximises the least gain. Claims that then have
// all the time on their best type are saturated, and the rest go on rising together.
func waterFill(claims []claim, capacity []float64) {
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(a.most(), b.most()) })
	// A claim with two best types has no one way to be saturated, so the filling stops at it.
	limit := slices.IndexFunc(claims, claim.tied)
	if limit < 0 {
		limit = len(claims)
	}
	rising := fillAbove(claims, 0, capacity)
	if rising && limit > 0 {
		saturated := 1 + sort.Search(limit-1, func(n int) bool { return !fillAbove(claims, n+1, capacity) })
		fillAbove(claims, saturated, capacity)
	}
}

// fillAbove saturates some number of the first claims, and solves for the rest. It reports whether
// the next claim is then saturated too.
func fillAbove(claims []claim, saturated int, capacity []float64) (rising bool) {
	left, overdrawn := slices.Clone(capacity), false
	for _, c := range claims[:saturated] {
		best := slices.Index(c.gains, c.most())
		clear(c.share)
		c.share[best] = 1
		overdrawn = overdrawn || c.gpus*c.count > left[best]
		left[best] = max(0, left[best]-c.gpus*c.count)
	}
	if saturated == len(claims) {
		return false
	}
	level := maxMin(claims[saturated:], left)
	return !overdrawn && level >= claims[saturated].most()*(1-2*solverGap)
}

// maxMin sets the shares that maximise the level that every claim's gain reaches.
func maxMin(claims []claim, capacity []float64) (level float64) {
	p := &program{claims: claims, ceiling: math.Inf(1)}
	for _, c := range claims {
		p.ceiling = min(p.ceiling, c.most())
		clear(c.share)
	}
	solution := paper.Decompose(capacity, solverGap, func(prices []float64) paper.Response {
		usage := make([]float64, len(capacity))
		level := p.respond(prices, func(i, kind int, share float64) { usage[kind] += share * claims[i].gpus * claims[i].count })
		return paper.Response{Value: level / p.ceiling, Usage: usage}
	})
	for _, part := range solution.Parts {
		p.respond(part.Prices, func(i, kind int, share float64) { claims[i].share[kind] += part.Weight * share })
	}
	return solution.Value * p.ceiling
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
	level, slope, worth := p.ceiling, 0.0, 1/p.ceiling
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
