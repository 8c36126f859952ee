package shard

import (
	"container/heap"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	// tolerance is the share by which two times must differ to count as different.
	tolerance = 1e-10
	// tableBudget and stateBudget are shared out over the graph, so that a small graph is searched in full.
	tableBudget = 1 << 26
	stateBudget = 1 << 15
	// widthBudget bounds the nodes times the live nodes times the states kept at each.
	widthBudget = 1 << 26
)

func (s *space) largestTable() int {
	links := 1
	for _, n := range s.nodes {
		links += len(n.links)
	}
	return min(1<<16, max(1<<7, tableBudget/links))
}

// greedy returns the best program if the devices waited for each other after every rule. That is quick, and a
// bound for the search to beat.
func (t *costModel) greedy() choice { return newHeuristic(t, t.largestTable(), slices.Max).descend() }

// state is a program up to a node. All that matters of its past is the clocks and the rules of the live nodes.
type state struct {
	parent   *state
	next     int // the first node that is not chosen
	rule     uint8
	clocks   clocks
	rest     float64 // the heuristic
	priority float64
	live     []uint8 // by slot; filled in when the state is expanded
}

// search is A* over the nodes in order. A stage lasts as long as its slowest device, which is at least any weighted
// mean of the devices' times. The heuristic is the least such mean, with the collectives, over the remaining nodes.
type search struct {
	*costModel
	weights []float64
	rest    *heuristic
	// beam is the most states that are expanded at one node.
	beam  int
	slots []int // by node
	width int
}

func newSearch(t *costModel, m *machine) *search {
	s := &search{costModel: t, weights: m.bySpeed(), slots: make([]int, len(t.nodes))}
	for k, kind := range m.kinds {
		s.weights[k] *= float64(len(kind.ranks))
	}
	s.rest = newHeuristic(t, t.largestTable(), func(byKind []float64) float64 { return floats.Dot(s.weights, byKind) })
	var free []int
	freed := make([][]int, len(t.nodes))
	for at, n := range t.nodes {
		if len(free) == 0 {
			free = append(free, s.width)
			s.width++
		}
		s.slots[at], free = free[len(free)-1], free[:len(free)-1]
		freed[n.last] = append(freed[n.last], s.slots[at])
		free = append(free, freed[at]...)
	}
	s.beam = min(256, max(4, stateBudget/len(t.nodes)), widthBudget/(len(t.nodes)*s.width))
	return s
}

// run returns the best program that it finds, or else the one to beat, and a cost that no program is below.
// That is the program's own cost, unless the beam left out a state that might have led to a better one.
func (s *search) run(toBeat choice) (best choice, bound float64) {
	limit := s.total(toBeat)
	bound = limit
	first := &state{clocks: make(clocks, s.kinds), live: make([]uint8, s.width), rest: s.rest.start, priority: s.rest.start}
	open := &queue{first}
	expanded := make([][]*state, len(s.nodes))
	for open.Len() > 0 {
		x := heap.Pop(open).(*state)
		switch {
		case x.priority >= limit*(1-tolerance):
			return toBeat, bound
		case x.next == len(s.nodes):
			return x.choice(), min(bound, x.priority)
		case len(expanded[x.next]) == s.beam && x.priority >= bound:
			continue
		}
		s.fill(x)
		if slices.ContainsFunc(expanded[x.next], x.dominatedBy) {
			continue
		}
		if len(expanded[x.next]) == s.beam {
			bound = x.priority
			continue
		}
		expanded[x.next] = append(expanded[x.next], x)
		s.expand(x, open, limit)
	}
	return toBeat, bound
}

// fill records the state's own rule, and forgets the nodes that nothing later needs, so that more states compare as equal.
func (s *search) fill(x *state) {
	if x.parent == nil {
		return
	}
	at := x.next - 1
	x.live = slices.Clone(x.parent.live)
	if s.nodes[at].last > at {
		x.live[s.slots[at]] = x.rule
	}
	for _, l := range s.nodes[at].links {
		if s.nodes[l.earlier()].last == at {
			x.live[s.slots[l.earlier()]] = 0
		}
	}
}

func (x *state) dominatedBy(y *state) bool {
	for k := range x.clocks {
		if y.clocks[k] > x.clocks[k]*(1+tolerance) {
			return false
		}
	}
	return slices.Equal(x.live, y.live)
}

func (s *search) expand(x *state, open *queue, limit float64) {
	at, rule := x.next, 0
	ruleOf := func(node int) int {
		if node == at {
			return rule
		}
		return int(x.live[s.slots[node]])
	}
	rest := x.rest - s.rest.sum(s.rest.made[at], ruleOf)
	c := make(clocks, s.kinds)
	for rule = range s.rules[at] {
		copy(c, x.clocks)
		s.advance(c, at, rule, ruleOf)
		y := state{parent: x, next: at + 1, rule: uint8(rule), rest: rest + s.rest.sum(s.rest.waiting[at], ruleOf)}
		y.priority = floats.Dot(s.weights, c) + y.rest
		if y.next == len(s.nodes) {
			y.priority = slices.Max(c)
		}
		if y.priority < limit*(1-tolerance) {
			y.clocks = slices.Clone(c)
			heap.Push(open, new(y))
		}
	}
}

func (x *state) choice() choice {
	chosen := make(choice, x.next)
	for ; x.parent != nil; x = x.parent {
		chosen[x.next-1] = x.rule
	}
	return chosen
}

type queue []*state

func (q queue) Len() int           { return len(q) }
func (q queue) Less(i, j int) bool { return q[i].priority < q[j].priority }
func (q queue) Swap(i, j int)      { q[i], q[j] = q[j], q[i] }
func (q *queue) Push(x any)        { *q = append(*q, x.(*state)) }

func (q *queue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
