package shard

import "slices"

// stage is the computation between two collectives.
type stage struct {
	whole  work
	splits []splitWork
}

type splitWork struct {
	*split
	work
}

func (s *stage) add(l load, by *split) {
	s.whole = s.whole.plus(l.whole)
	if by == nil {
		return
	}
	if at := slices.IndexFunc(s.splits, func(w splitWork) bool { return w.split == by }); at >= 0 {
		s.splits[at].work = s.splits[at].plus(l.split)
	} else {
		s.splits = append(s.splits, splitWork{by, l.split})
	}
}

// memoryUse is bytes that each device has whole, or that a split shares out.
type memoryUse struct {
	*split
	bytes float64
}

// breakdown is a program's time and memory, in terms that are linear in the ratios.
type breakdown struct {
	*layout
	stages  []stage
	traffic []traffic
	held    []memoryUse
}

func (p *listing) breakdown() *breakdown {
	b := &breakdown{layout: p.layout, stages: []stage{{}}}
	for t, r := range p.stored {
		if r != nil {
			b.traffic = append(b.traffic, traffic{seconds: p.gradientAllReduce(&p.tensors[t], r.gives[0].property)})
			b.hold(p.split(r.cut), r.wholeBytes+r.splitBytes)
		} else if p.tensors[t].role != result {
			b.hold(nil, p.tensors[t].bytes)
		}
	}
	updated := make([]bool, len(p.tensors))
	for _, in := range p.instructions {
		if in.rule == nil {
			b.addMove(in, &p.tensors[in.tensor])
			continue
		}
		o, by := &p.ops[in.op], p.split(in.rule.cut)
		b.stages[len(b.stages)-1].add(in.rule.load, by)
		if in.rule.factors {
			gathers := p.factors(p.Graph, o, by)
			b.traffic = append(b.traffic, gathers[:]...)
			b.stages = append(b.stages, stage{})
		}
		for _, t := range o.in {
			if r := p.stored[t]; r != nil && !updated[t] {
				b.stages[len(b.stages)-1].add(r.load, p.split(r.cut))
				updated[t] = true
			}
		}
	}
	p.holdActivations(b)
	return b
}

func (b *breakdown) addMove(in instruction, t *tensor) {
	if in.seconds == 0 {
		return
	}
	b.traffic = append(b.traffic, in.traffic)
	if t.role == parameter {
		b.hold(in.to.split, t.bytes)
	} else {
		b.stages = append(b.stages, stage{})
	}
}

// holdActivations adds what is kept for the backward pass, once however many operators keep it, and room for the
// gradients on either side of the largest result.
func (p *listing) holdActivations(b *breakdown) {
	type copyOf struct {
		base  int
		split *split
	}
	var largest memoryUse
	var most float64
	counted := map[copyOf]float64{}
	for _, in := range p.instructions {
		if in.rule == nil {
			continue
		}
		o, forms := &p.ops[in.op], slices.Concat(in.rule.needs, in.rule.gives)
		for port, index := range o.tensors() {
			t, by := &p.tensors[index], p.split(forms[port].cut)
			if kept := p.keptBytes(o, index); kept > 0 {
				// Views of one tensor may be different parts of it.
				key := copyOf{t.base, by}
				more := min(kept, p.tensors[t.base].bytes-counted[key])
				b.hold(by, more)
				counted[key] += more
			}
			local := t.bytes
			if by != nil {
				local *= by.largest
			}
			if local > most && t.base == index && t.role == result {
				largest, most = memoryUse{by, t.bytes}, local
			}
		}
	}
	b.hold(largest.split, 2*largest.bytes)
}

func (b *breakdown) hold(by *split, bytes float64) {
	if at := slices.IndexFunc(b.held, func(h memoryUse) bool { return h.split == by }); at >= 0 {
		b.held[at].bytes += bytes
	} else {
		b.held = append(b.held, memoryUse{by, bytes})
	}
}

func (b *breakdown) computeSeconds() (seconds float64) {
	for _, s := range b.stages {
		slowest := 0.0
		for k, kind := range b.kinds {
			own := s.whole.seconds(kind.Rates)
			for _, w := range s.splits {
				own += w.share(k) * w.seconds(kind.Rates)
			}
			slowest = max(slowest, own)
		}
		seconds += slowest
	}
	return seconds
}

func (b *breakdown) trafficSeconds() (seconds float64) {
	for _, t := range b.traffic {
		seconds += t.seconds
	}
	return seconds
}

func (b *breakdown) memory(rank int) (bytes float64) {
	for _, h := range b.held {
		if h.split == nil {
			bytes += h.bytes
		} else {
			bytes += h.bytes * float64(h.sizes[rank]) / float64(h.pieces)
		}
	}
	return bytes
}

// fill is the fullest device's need, as a share of its memory.
func (b *breakdown) fill() (most float64) {
	for _, kind := range b.kinds {
		most = max(most, b.memory(kind.ranks[0])/kind.memory)
	}
	return most
}
