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
	sets := make([][]axisSet, len(g.tensors)) // by tensor and dimension
	for i, t := range g.tensors {
		for d, length := range t.shape {
			sets[i] = append(sets[i], axisSet{axis: axis{length, t.role == batchInput && d == 0 && length == g.Batch}})
		}
	}
	for i := range g.ops {
		o := &g.ops[i]
		tensors := o.tensors()
		for _, letter := range o.distinctLetters() {
			var members []*axisSet
			for port, word := range o.letters {
				if d := strings.IndexByte(word, letter); d >= 0 {
					members = append(members, sets[tensors[port]][d].root())
				}
			}
			join(members)
		}
	}
	for i := range g.tensors {
		for d := range g.tensors[i].shape {
			g.tensors[i].axes = append(g.tensors[i].axes, sets[i][d].root().axis)
		}
	}
}

// axisSet is dimensions that have been joined. Its root has their axis.
type axisSet struct {
	axis
	parent *axisSet
}

func (s *axisSet) root() *axisSet {
	if s.parent == nil {
		return s
	}
	s.parent = s.parent.root()
	return s.parent
}

// join declines if nothing could be split afterwards, or if one odd reshape would coarsen the whole model's batch.
func join(roots []*axisSet) {
	var joined axis
	samples := 0
	for _, a := range roots {
		joined = axis{gcd(joined.pieces, a.pieces), joined.batch || a.batch}
		if a.batch {
			samples = a.pieces
		}
	}
	if joined.pieces < max(2, samples) {
		return
	}
	for _, root := range roots {
		root.parent = roots[0]
	}
	*roots[0] = axisSet{axis: joined}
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
