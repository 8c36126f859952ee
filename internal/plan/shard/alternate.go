package shard

import (
	"math"
	"slices"
)

// mostRounds bounds the alternation, which mostly ends after two.
const mostRounds = 8

// candidate is a program with the ratios that it was priced with.
type candidate struct {
	space  *space
	chosen choice
	*breakdown
	seconds, fill float64
}

func evaluate(s *space, chosen choice, l *layout) candidate {
	b := lower(s, chosen, l).breakdown()
	return candidate{s, chosen, b, b.computeSeconds() + b.trafficSeconds(), b.fill()}
}

func (c candidate) fits() bool { return c.fill <= 1 }

// beats reports whether it fits and is faster or, if neither fits, comes closer.
func (c candidate) beats(other candidate) bool {
	if c.fits() && other.fits() {
		return c.seconds < other.seconds*(1-tolerance)
	}
	return c.fill < other.fill
}

func better(a, b candidate) candidate {
	if b.beats(a) {
		return b
	}
	return a
}

// rebalanced gives the program its best ratios. Rounding may overfill a device, and then it tries with less room.
func (c candidate) rebalanced() candidate {
	best := c
	room := 1.0
	for try := 0; try < 3 && len(c.kinds) > 1; try++ {
		next := evaluate(c.space, c.chosen, newLayout(c.machine, c.balance(room)))
		best = better(best, next)
		if next.fits() || next.fill > 1.5 {
			break
		}
		room /= next.fill * 1.01
	}
	return best
}

// segmented gives parts of the graph their own ratios, a cut at a time, while that gains more than re-splitting costs.
func (c candidate) segmented() candidate {
	for len(c.kinds) > 1 {
		best := c
		for first := 1; first < c.space.segments; first++ {
			if old := c.vectorOf[first]; old == c.vectorOf[first-1] {
				r := ratios{slices.Clone(c.vectorOf), append(slices.Clone(c.vectors), c.vectors[old])}
				for s := first; r.vectorOf[s] == old; s++ {
					r.vectorOf[s] = len(c.vectors)
				}
				best = better(best, evaluate(c.space, c.chosen, newLayout(c.machine, r)).rebalanced())
			}
		}
		// A cut makes the program harder to read, so it has to gain something.
		if !best.beats(c) || c.fits() && best.seconds > 0.999*c.seconds {
			break
		}
		c = best
	}
	return c
}

// synthesis is the search for one graph on one machine.
type synthesis struct {
	*space
	*machine
	even, proportional, best candidate
	// rounds has the best time after each round of the alternation.
	rounds []float64
	// gap is the share by which the search may have missed the best program for its ratios.
	gap float64
}

func synthesise(g *Graph, m *machine) *synthesis {
	s := &synthesis{space: newSpace(g), machine: m}
	baseline := func(vector []float64) candidate {
		part := s.dataParallel()
		l := newLayout(m, uniformRatios(g, vector))
		return evaluate(part, newCostModel(part, l, memoryPenalty{}).greedy(), l)
	}
	s.even, s.proportional = baseline(m.even()), baseline(m.bySpeed())
	s.best = better(s.proportional, s.even)
	if fastest := s.alternate(s.proportional.layout, memoryPenalty{}); !fastest.fits() {
		// A penalty may miss programs that fit, so the only bound is the program that was too large.
		gap := s.gap
		s.fitMemory(fastest)
		s.gap = max(gap, (1+gap)*s.best.seconds/fastest.seconds-1)
	}
	return s
}

// alternate finds the best program for the ratios and the best ratios for the program, in turn, until a round
// gains nothing. It returns the first program, as it was before its ratios were changed.
func (s *synthesis) alternate(l *layout, penalty memoryPenalty) (first candidate) {
	last := candidate{fill: math.Inf(1)}
	for round := range mostRounds {
		t := newCostModel(s.space, l, penalty)
		chosen, bound := newSearch(t, s.machine).run(t.greedy())
		found := evaluate(s.space, chosen, l)
		s.gap = max(0, t.total(chosen)/bound-1)
		if round == 0 {
			first = found
		}
		if slices.Equal(chosen, last.chosen) {
			break
		}
		found = found.rebalanced()
		if found.fits() {
			found = found.segmented()
		}
		s.best = better(s.best, found)
		s.rounds = append(s.rounds, s.best.seconds)
		if !found.beats(last) || !found.fits() || found.layout == l {
			break
		}
		last, l = found, found.layout
	}
	return first
}

// fitMemory looks for the lowest penalty on memory at which the program fits.
func (s *synthesis) fitMemory(tooLarge candidate) {
	try := func(l *layout, penalty memoryPenalty) candidate {
		found := evaluate(s.space, newCostModel(s.space, l, penalty).greedy(), l).rebalanced()
		s.best = better(s.best, found)
		return found
	}
	low, high := tooLarge.seconds/64, tooLarge.seconds*(1<<18)
	var fitting candidate
	var peaks float64
	for _, peaks = range []float64{0, 0.03, 1} {
		fitting = try(newLayout(s.machine, uniformRatios(s.Graph, s.byMemory())), memoryPenalty{high, peaks})
		if fitting.fits() {
			break
		}
	}
	if !fitting.fits() {
		return
	}
	for range 6 {
		middle := math.Sqrt(low * high)
		if found := try(fitting.layout, memoryPenalty{middle, peaks}); found.fits() {
			high, fitting = middle, found
		} else {
			low, tooLarge = middle, found
		}
	}
	s.alternate(fitting.layout, memoryPenalty{high, peaks})
	s.splice(fitting, tooLarge)
}

// splice uses the leaner program for only as much of the graph as it must. Identical blocks all change at the same
// penalty, so no penalty finds such a mixture.
func (s *synthesis) splice(lean, fast candidate) {
	low, high := 0, len(s.nodes)
	for range 7 {
		middle := (low + high) / 2
		for s.nodes[middle].nodeKind == loads { // a weight has to suit its first user
			middle--
		}
		if found := evaluate(s.space, slices.Concat(lean.chosen[:middle], fast.chosen[middle:]), lean.layout); found.fits() {
			high = middle
			s.best = better(s.best, found)
		} else {
			low = middle
		}
	}
}
