package shard

import (
	"slices"
	"strings"
)

// property is how the devices' copies relate to a tensor of the graph.
type property uint8

const (
	identical property = iota // I: each equals it
	gathered                  // G: joined along a dimension, they equal it
	reduced                   // R: they add up to it
	// factored is I for a weight whose gradient each device computes whole, so that it needs no all-reduce.
	factored
)

// cut is a dimension's pieces, and the segment whose ratios deal them out.
type cut struct{ pieces, segment int }

// form is a property, with the dimension and the cut if it is gathered.
type form struct {
	property
	dim int
	cut
}

// rule is a Hoare triple: given operands in the forms that it needs, an operator gives results in these forms.
type rule struct {
	needs, gives []form
	letter       byte // the one that is split, if any
	cut
	partial []int // the operands that are partial sums
	factors bool  // sufficient factor broadcasting
	batch   bool  // it splits the batch
	load
}

// load is a rule's work and the bytes that it holds: what each device has whole, and what the devices share out.
type load struct {
	whole, split           work
	wholeBytes, splitBytes float64
	// peakBytes is the largest result, its own or another operator's, that it handles whole.
	peakBytes float64
}

const (
	// stateCopies is a trained parameter, its gradient and Adam's two moments.
	stateCopies = 4
	// optimiserTrips is how often Adam's update reads or writes a tensor of a parameter's size.
	optimiserTrips = 12
)

// splitOn returns the rule that splits a letter. Letter 0 gives the rule that replicates the operator.
func (g *Graph) splitOn(o *op, letter byte, c cut) rule {
	forms := make([]form, len(o.in)+len(o.out))
	for port := 0; letter != 0 && port < len(forms); port++ {
		if d := strings.IndexByte(o.letters[port], letter); d >= 0 {
			forms[port] = form{gathered, d, c}
		} else if port >= len(o.in) {
			forms[port].property = reduced
		}
	}
	return rule{needs: forms[:len(o.in)], gives: forms[len(o.in):], letter: letter, cut: c, load: g.workOf(o, forms)}
}

// rulesOf generates an operator's rules. partial says which tensors can be partial sums at all.
func (g *Graph) rulesOf(o *op, partial []bool) []rule {
	var rules []rule
	for _, letter := range o.distinctLetters() {
		if a, ok := g.axisOf(o, letter); ok {
			r := g.splitOn(o, letter, cut{a.pieces, o.segment})
			r.batch = a.batch
			rules = append(rules, r)
			if g.hasFactors(o, r) {
				rules = append(rules, withFactors(o, r))
			}
		}
	}
	rules = append(rules, g.splitOn(o, 0, cut{}))
	for _, operands := range o.linear {
		if !slices.ContainsFunc(operands, func(port int) bool { return partial[o.in[port]] }) {
			continue
		}
		r := g.splitOn(o, 0, cut{})
		r.partial = operands
		for _, port := range operands {
			r.needs[port].property = reduced
		}
		for port := range r.gives {
			r.gives[port].property = reduced
		}
		rules = append(rules, r)
	}
	return rules
}

// hasFactors reports whether a rule splits the rows of a product with a trained weight that nothing else uses.
func (g *Graph) hasFactors(o *op, r rule) bool {
	if !o.affine {
		return false
	}
	weight := &g.tensors[o.in[1]]
	return weight.role == parameter && weight.grad && weight.uses == 1 &&
		r.needs[0].property == gathered && r.needs[1].property == identical && r.gives[0].property == gathered
}

// withFactors has every device compute the weight's whole gradient, where it would have computed its share.
func withFactors(o *op, r rule) rule {
	r.factors = true
	r.needs = slices.Clone(r.needs)
	r.needs[1].property = factored
	r.split.matrix -= o.flops
	r.whole.matrix += o.flops
	return r
}

// workOf counts forward and backward, for operands and results in these forms, or whole if there are none.
func (g *Graph) workOf(o *op, forms []form) (l load) {
	passes := 1.0
	if slices.ContainsFunc(o.out, func(t int) bool { return g.tensors[t].grad }) {
		passes = 3
	}
	flops := work{matrix: passes * o.flops}
	if o.name == "scaled_dot_product_attention" {
		flops = work{attention: passes * o.flops}
	}
	if slices.ContainsFunc(forms, func(f form) bool { return f.property == gathered }) {
		l.split = flops
	} else {
		l.whole = flops
	}
	for port, index := range o.tensors() {
		t := &g.tensors[index]
		part, held := &l.whole, &l.wholeBytes
		if forms != nil && forms[port].property == gathered {
			part, held = &l.split, &l.splitBytes
		} else if t.role == result && !o.view {
			l.peakBytes = max(l.peakBytes, t.bytes)
		}
		if !o.view {
			part.traffic += passes * t.bytes
		}
		*held += g.keptBytes(o, index)
	}
	return l
}

// keptBytes is what holding a tensor for the backward pass adds to the parameters and inputs.
func (g *Graph) keptBytes(o *op, index int) float64 {
	if t := &g.tensors[index]; g.tensors[t.base].role == result && o.keeps[index] {
		return min(t.bytes, g.tensors[t.base].bytes)
	}
	return 0
}

// formsOf lists I and every G that a tensor can take in a segment.
func (g *Graph) formsOf(t *tensor, segment int) []form {
	forms := []form{{}}
	for d, a := range t.axes {
		if a.pieces > 1 {
			forms = append(forms, form{gathered, d, cut{a.pieces, segment}})
		}
	}
	return forms
}

// loadRules returns the rules that load a parameter: whole, split as an operator may want it, split only to be
// gathered as ZeRO does, and as a factored weight if its one user can do that.
func (g *Graph) loadRules(t *tensor, segment int, factors bool) (rules []rule) {
	forms := g.formsOf(t, segment)
	if len(t.shape) > 1 && t.shape[0] > 1 {
		forms = append(forms, form{gathered, 0, cut{t.shape[0], g.storage()}})
	}
	if factors {
		forms = append(forms, form{property: factored})
	}
	update, bytes := work{}, t.bytes
	if t.grad {
		update, bytes = work{traffic: optimiserTrips * t.bytes}, stateCopies*t.bytes
	}
	for _, f := range forms {
		r := rule{gives: []form{f}, cut: f.cut, load: load{whole: update, wholeBytes: bytes}}
		if f.property == gathered {
			r.load = load{split: update, splitBytes: bytes}
		}
		rules = append(rules, r)
	}
	return rules
}

// forkRules returns the rules of a fork, which hands a tensor to several users so that they can share a collective.
func (g *Graph) forkRules(t *tensor, segment int, partial bool) (rules []rule) {
	forms := g.formsOf(t, segment)
	if partial {
		forms = append(forms, form{property: reduced})
	}
	for _, f := range forms {
		rules = append(rules, rule{needs: []form{f}, gives: []form{f}})
	}
	return rules
}
