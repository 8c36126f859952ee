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
	at := slices.IndexFunc(s.splits, func(w splitWork) bool { return w.split == by })
	if at < 0 {
		at, s.splits = len(s.splits), append(s.splits, splitWork{split: by})
	}
	s.splits[at].work = s.splits[at].plus(l.split)
}

// holding is bytes that each device has whole, or that a split shares out.
type holding struct {
	*split
	bytes float64
}

// ledger is a program's costs, in terms that are linear in the ratios.
type ledger struct {
	*layout
	stages  []stage
	traffic []traffic
	held    []holding
}

func (p *listing) ledger() *ledger {
	b := &ledger{layout: p.layout, stages: []stage{{}}}
	for t, r := range p.stored {
		if r != nil {
			b.traffic = append(b.traffic, traffic{seconds: p.summing(&p.tensors[t], r.gives[0].property)})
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
			b.traffic, b.stages = append(b.traffic, gathers[:]...), append(b.stages, stage{})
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

func (b *ledger) addMove(in instruction, t *tensor) {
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
func (p *listing) holdActivations(b *ledger) {
	type copyOf struct {
		base  int
		split *split
	}
	counted, largest, most := map[copyOf]float64{}, holding{}, 0.0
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
				largest, most = holding{by, t.bytes}, local
			}
		}
	}
	b.hold(largest.split, 2*largest.bytes)
}

func (b *ledger) hold(by *split, bytes float64) {
	at := slices.IndexFunc(b.held, func(h holding) bool { return h.split == by })
	if at < 0 {
		at, b.held = len(b.held), append(b.held, holding{split: by})
	}
	b.held[at].bytes += bytes
}

func (b *ledger) computeSeconds() (seconds float64) {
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

func (b *ledger) trafficSeconds() (seconds float64) {
	for _, t := range b.traffic {
		seconds += t.seconds
	}
	return seconds
}

func (b *ledger) memory(rank int) (bytes float64) {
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
func (b *ledger) fill() (most float64) {
	for _, kind := range b.kinds {
		most = max(most, b.memory(kind.ranks[0])/kind.memory)
	}
	return most
}
