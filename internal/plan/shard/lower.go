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
	held [][]placed
}

func lower(s *space, chosen choice, l *layout) *listing {
	p := &listing{Graph: s.Graph, layout: l, stored: make([]*rule, len(s.tensors)), held: make([][]placed, len(s.tensors))}
	p.instructions = make([]instruction, 0, len(s.ops)*3/2)
	sources := make([]placed, len(s.tensors)) // the form that each tensor's users start from
	for t := range s.tensors {
		if role := s.tensors[t].role; role == batchInput || role == buffer {
			p.held[t] = []placed{{}}
		}
	}
	for at, n := range s.nodes {
		if r := &n.rules[chosen[at]]; n.nodeKind == loads {
			p.stored[n.subject] = r
			sources[n.subject] = l.place(r.gives[0])
			p.held[n.subject] = []placed{sources[n.subject]}
		}
	}
	for at, n := range s.nodes {
		switch r := &n.rules[chosen[at]]; n.nodeKind {
		case computes:
			for port, t := range s.ops[n.subject].in {
				p.obtain(t, sources[t], r.needs[port], n.subject)
			}
			p.compute(n.subject, r)
			for port, t := range s.ops[n.subject].out {
				sources[t] = l.place(r.gives[port])
			}
		case forks:
			p.obtain(n.subject, sources[n.subject], r.needs[0], s.tensors[n.subject].producer)
			sources[n.subject] = l.place(r.gives[0])
		case ends:
			p.obtain(n.subject, sources[n.subject], r.needs[0], len(s.ops)-1)
		case loads:
		}
	}
	for i := range s.ops { // an update of a buffer has no result for anything to ask for
		if o := &s.ops[i]; o.given && len(o.out) == 0 {
			p.computeGiven(i, s.splitOn(o, 0, cut{}))
		}
	}
	return p
}

func (p *listing) compute(op int, r *rule) {
	p.instructions = append(p.instructions, instruction{op: op, rule: r})
	for port, t := range p.ops[op].out {
		p.held[t] = append(p.held[t], p.place(r.gives[port]))
	}
}

// obtain makes a form of a tensor for an operator, unless it is at hand.
func (p *listing) obtain(t int, from placed, want form, op int) {
	to := p.place(want)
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
		p.obtain(t, from, form{}, op)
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
			p.computeGiven(index, p.splitOn(o, letter, want.cut))
			return
		}
	}
	p.computeGiven(index, p.splitOn(o, 0, cut{}))
}

func (p *listing) computeGiven(op int, r rule) {
	for port, t := range p.ops[op].in {
		p.obtain(t, placed{}, r.needs[port], op)
	}
	p.compute(op, &r)
}
