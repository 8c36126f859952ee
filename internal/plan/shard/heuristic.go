package shard

import (
	"math"
	"slices"
)

// table is a cost for each way to choose the rules of some nodes. The last node varies fastest.
type table struct {
	nodes  []int // ascending
	values []float64
}

// heuristic is the least cost of the rest of a program, if each rule's time is one number. It comes from eliminating
// the nodes from last to first, so its size grows with the graph's width and only linearly with its depth. Where a
// table would grow too large, its terms are minimised apart, which can only lower it (mini-bucket elimination).
type heuristic struct {
	*costModel
	start   float64    // before any node is chosen
	own     [][]*table // by node: its rules and its links
	waiting [][]*table // by node: what later nodes add, once it is chosen
	made    [][]*table // by node: what it and later nodes add, before it is chosen
}

func newHeuristic(t *costModel, largestTable int, seconds func(byKind []float64) float64) *heuristic {
	n := len(t.nodes)
	h := &heuristic{costModel: t, own: make([][]*table, n), waiting: make([][]*table, n), made: make([][]*table, n)}
	for at := n - 1; at >= 0; at-- {
		rules := &table{[]int{at}, make([]float64, len(t.rules[at]))}
		for j, r := range t.rules[at] {
			rules.values[j] = r.seconds + seconds(r.compute)
		}
		for i, l := range t.nodes[at].links {
			pair := &table{[]int{l.earlier(), at}, make([]float64, len(t.links[at][i]))}
			for j, delay := range t.links[at][i] {
				pair.values[j] = delay.seconds
			}
			h.own[at] = append(h.own[at], pair)
		}
		h.own[at] = append(h.own[at], rules)
		for _, b := range h.buckets(slices.Concat(h.own[at], h.waiting[at]), largestTable) {
			made := h.eliminate(b)
			h.made[at] = append(h.made[at], made)
			if len(made.nodes) == 0 {
				h.start += made.values[0]
			} else {
				next := made.nodes[len(made.nodes)-1]
				h.waiting[next] = append(h.waiting[next], made)
			}
		}
	}
	return h
}

// bucket is tables that are minimised together over their last node.
type bucket struct {
	nodes  []int
	tables []*table
}

func (h *heuristic) buckets(tables []*table, largest int) (all []bucket) {
	const mostTried = 4
	for _, t := range tables {
		placed := false
		for i := max(0, len(all)-mostTried); i < len(all) && !placed; i++ {
			nodes := slices.Concat(all[i].nodes, t.nodes)
			slices.Sort(nodes)
			nodes = slices.Compact(nodes)
			placed = len(nodes) == len(all[i].nodes) || h.size(nodes) <= largest
			if placed {
				all[i] = bucket{nodes, append(all[i].tables, t)}
			}
		}
		if !placed {
			all = append(all, bucket{t.nodes, []*table{t}})
		}
	}
	return all
}

// size counts a node with one rule as two, which bounds the number of nodes in a table as well.
func (h *heuristic) size(nodes []int) int {
	size := 1
	for _, node := range nodes {
		size *= max(2, len(h.rules[node]))
	}
	return size
}

func (h *heuristic) eliminate(b bucket) *table {
	rest, rules := b.nodes[:len(b.nodes)-1], len(h.rules[b.nodes[len(b.nodes)-1]])
	size := 1
	for _, node := range rest {
		size *= len(h.rules[node])
	}
	sums, offsets := make([]float64, size*rules), make([]int, size)
	for _, t := range b.tables {
		h.offsets(offsets, rest, t)
		for i, offset := range offsets {
			row := sums[i*rules:][:rules]
			for j, value := range t.values[offset:][:rules] {
				row[j] += value
			}
		}
	}
	made := &table{rest, make([]float64, size)}
	for i := range made.values {
		made.values[i] = slices.Min(sums[i*rules:][:rules])
	}
	return made
}

// offsets finds, for each way to choose these nodes, where the table's row for its last node begins.
func (h *heuristic) offsets(into []int, nodes []int, t *table) {
	own := len(t.nodes) - 2 // the table's next node to be met, from the end
	stride := len(h.rules[t.nodes[own+1]])
	filled := 1
	into[0] = 0
	for _, node := range slices.Backward(nodes) {
		step, rules := 0, len(h.rules[node])
		if own >= 0 && t.nodes[own] == node {
			step = stride
			stride *= rules
			own--
		}
		for i := filled; i < filled*rules; i++ {
			into[i] = into[i-filled] + step
		}
		filled *= rules
	}
}

func (h *heuristic) sum(tables []*table, ruleOf func(node int) int) (total float64) {
	for _, t := range tables {
		index := 0
		for _, node := range t.nodes {
			index = index*len(h.rules[node]) + ruleOf(node)
		}
		total += t.values[index]
	}
	return total
}

// descend takes the best-looking rule at each node in turn. If no table was divided, that is the best program
// by the heuristic's measure.
func (h *heuristic) descend() choice {
	chosen := make(choice, len(h.nodes))
	ruleOf := func(node int) int { return int(chosen[node]) }
	for at := range chosen {
		least, best := math.Inf(1), 0
		for rule := range h.rules[at] {
			chosen[at] = uint8(rule)
			if cost := h.sum(h.own[at], ruleOf) + h.sum(h.waiting[at], ruleOf); cost < least*(1-tolerance) {
				least, best = cost, rule
			}
		}
		chosen[at] = uint8(best)
	}
	return chosen
}
