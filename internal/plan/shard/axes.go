package shard

import "strings"

// axis says how a dimension may be divided. Dimensions that share a letter are dealt out in the same number of
// equal pieces, so a batch of 6 stays in 6 pieces once it is flattened to 60 tokens, and a width of 32 that is
// later viewed as 4 heads is in 4 pieces from the start.
type axis struct {
	pieces int
	batch  bool // the pieces are the batch's samples
}

func (g *Graph) findAxes() {
	var sets axisSets
	first := make([]int, len(g.tensors))
	for i, t := range g.tensors {
		first[i] = len(sets.parents)
		for d, length := range t.shape {
			sets.parents = append(sets.parents, len(sets.parents))
			sets.axes = append(sets.axes, axis{length, t.role == batchInput && d == 0 && length == g.Batch})
		}
	}
	for i := range g.ops {
		o := &g.ops[i]
		tensors := o.tensors()
		for _, letter := range o.distinctLetters() {
			var members []int
			for port, word := range o.letters {
				if d := strings.IndexByte(word, letter); d >= 0 {
					members = append(members, first[tensors[port]]+d)
				}
			}
			sets.join(members)
		}
	}
	for i := range g.tensors {
		for d := range g.tensors[i].shape {
			g.tensors[i].axes = append(g.tensors[i].axes, sets.axes[sets.find(first[i]+d)])
		}
	}
}

type axisSets struct {
	parents []int
	axes    []axis // of each set, at its root
}

func (s *axisSets) find(member int) int {
	for s.parents[member] != member {
		s.parents[member] = s.parents[s.parents[member]]
		member = s.parents[member]
	}
	return member
}

// join declines if nothing could be split afterwards, or if one odd reshape would coarsen the whole model's batch.
func (s *axisSets) join(members []int) {
	var joined axis
	samples := 0
	for _, member := range members {
		a := s.axes[s.find(member)]
		joined = axis{gcd(joined.pieces, a.pieces), joined.batch || a.batch}
		if a.batch {
			samples = a.pieces
		}
	}
	if joined.pieces < max(2, samples) {
		return
	}
	root := s.find(members[0])
	for _, member := range members {
		s.parents[s.find(member)] = root
	}
	s.axes[root] = joined
}

// axisOf returns the axis of one of an operator's letters, if all its dimensions can be divided alike.
func (g *Graph) axisOf(o *op, letter byte) (found axis, ok bool) {
	for port, t := range o.tensors() {
		if d := strings.IndexByte(o.letters[port], letter); d >= 0 {
			a := g.tensors[t].axes[d]
			if a.pieces < 2 || ok && a.pieces != found.pieces || strings.LastIndexByte(o.letters[port], letter) != d {
				return axis{}, false
			}
			found, ok = axis{a.pieces, found.batch || a.batch}, true
		}
	}
	return found, ok
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
