package shard

import "slices"

// instruction is one line of a program: a rule of an operator, or a move of a tensor between two forms.
type instruction struct {
	op   int
	rule *rule // nil for a move

	tensor   int
	from, to placed
	traffic
}

// listing is a choice of rules written out in full under a layout.
type listing struct {
	*Graph
	*layout
	instructions []instruction
	stored       []*rule // by tensor, for parameters
	// held lists each tensor's forms, in the order that they were made.
	held    [][]placed
	sources []placed // by tensor: the form that its users start from, which is I for a given one
}

func lower(s *space, chosen choice, l *layout) *listing {
	p := &listing{Graph: s.Graph, layout: l, stored: make([]*rule, len(s.tensors)), held: make([][]placed, len(s.tensors))}
	p.instructions = make([]instruction, 0, len(s.ops)*3/2)
	p.sources = make([]placed, len(s.tensors))
	for t := range s.tensors {
		if role := s.tensors[t].role; role == batchInput || role == buffer {
			p.held[t] = []placed{{}}
		}
	}
	for at, n := range s.nodes {
		if r := &n.rules[chosen[at]]; n.nodeKind == loads {
			p.stored[n.subject] = r
			p.sources[n.subject] = l.place(r.gives[0])
			p.held[n.subject] = []placed{p.sources[n.subject]}
		}
	}
	for at, n := range s.nodes {
		switch r := &n.rules[chosen[at]]; n.nodeKind {
		case computes:
			p.compute(n.subject, r)
		case forks:
			p.obtain(n.subject, r.needs[0], s.tensors[n.subject].producer)
			p.sources[n.subject] = l.place(r.gives[0])
		case ends:
			p.obtain(n.subject, r.needs[0], len(s.ops)-1)
		}
	}
	for i := range s.ops { // an update of a buffer has no result for anything to ask for
		if o := &s.ops[i]; o.given && len(o.out) == 0 {
			p.compute(i, new(s.splitOn(o, 0, cut{})))
		}
	}
	return p
}

// compute runs an operator by a rule, once it has the operands that the rule needs.
func (p *listing) compute(op int, r *rule) {
	o := &p.ops[op]
	for port, t := range o.in {
		p.obtain(t, r.needs[port], op)
	}
	p.instructions = append(p.instructions, instruction{op: op, rule: r})
	for port, t := range o.out {
		made := p.place(r.gives[port])
		p.held[t] = append(p.held[t], made)
		if !o.given {
			p.sources[t] = made
		}
	}
}

// obtain makes a form of a tensor for an operator, unless it is at hand.
func (p *listing) obtain(t int, want form, op int) {
	from, to := p.sources[t], p.place(want)
	if slices.Contains(p.held[t], to) {
		return
	}
	if p.tensors[t].given && !slices.Contains(p.held[t], placed{}) {
		p.makeGiven(t, want)
		if slices.Contains(p.held[t], to) {
			return
		}
	}
	if from.property == gathered && to.property == reduced {
		p.obtain(t, form{}, op)
	}
	if at := slices.IndexFunc(p.held[t], to.same); at >= 0 {
		from = p.held[t][at]
	} else if slices.Contains(p.held[t], placed{}) {
		from = placed{}
	}
	p.instructions = append(p.instructions, instruction{op: op, tensor: t, from: from, to: to, traffic: p.move(&p.tensors[t], from, to)})
	p.held[t] = append(p.held[t], to)
}

// makeGiven computes only the wanted part of a given tensor where a rule allows, so that no device builds, say,
// the whole batch's attention mask. A random one is drawn whole, as it may be wanted in several forms.
func (p *listing) makeGiven(t int, want form) {
	index := p.tensors[t].producer
	o := &p.ops[index]
	if want.property == gathered && o.letters != nil && !o.random {
		letter := o.letters[len(o.in)+slices.Index(o.out, t)][want.dim]
		if a, ok := p.axisOf(o, letter); ok && letter != '.' && a.pieces == want.pieces && len(o.out) == 1 {
			p.compute(index, new(p.splitOn(o, letter, want.cut)))
			return
		}
	}
	p.compute(index, new(p.splitOn(o, 0, cut{})))
}
