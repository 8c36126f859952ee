package shard

import "slices"

// toll is seconds that every device pays. If it is a barrier, they first wait for the slowest, which ends a stage.
type toll struct {
	seconds float64
	barrier bool
}

// clocks is the time so far on the busiest device of each kind.
type clocks []float64

func (c clocks) pay(t toll) {
	latest := slices.Max(c)
	for k := range c {
		if t.barrier {
			c[k] = latest
		}
		c[k] += t.seconds
	}
}

// tolls is a space with every rule and link priced under one layout.
type tolls struct {
	*space
	kinds int
	rules [][]ruleToll // by node
	links [][][]toll   // by node, link, and the earlier node's rule × this node's rules + this node's rule
}

type ruleToll struct {
	toll
	compute []float64 // by kind
}

// rent is a price on memory, which steers the search to leaner programs.
type rent struct {
	seconds float64 // charged for filling a device's memory
	// peaks is the part of each rule's passing need that is charged as if it were held. Only the largest
	// really counts, which no sum can say.
	peaks float64
}

func newTolls(s *space, l *layout, rent rent) *tolls {
	t := &tolls{s, len(l.kinds), make([][]ruleToll, len(s.nodes)), make([][][]toll, len(s.nodes))}
	charge := func(whole, split float64, by *split) (most float64) {
		for k := range l.kinds {
			most = max(most, (whole+split*by.share(k))/l.kinds[k].memory)
		}
		return rent.seconds * most
	}
	for i := range s.nodes {
		n := &s.nodes[i]
		t.rules[i] = make([]ruleToll, len(n.rules))
		for j := range n.rules {
			r, priced := &n.rules[j], &t.rules[i][j]
			by := l.split(r.cut)
			priced.seconds, priced.compute = charge(r.wholeBytes+rent.peaks*r.peakBytes, r.splitBytes, by), make([]float64, len(l.kinds))
			for k, kind := range l.kinds {
				priced.compute[k] = r.whole.seconds(kind.Rates) + by.share(k)*r.split.seconds(kind.Rates)
			}
			if n.nodeKind == loads {
				priced.seconds += l.summing(&s.tensors[n.subject], r.gives[0].property)
			} else if r.factors {
				gathers := l.factors(s.Graph, &s.ops[n.subject], by)
				priced.seconds, priced.barrier = priced.seconds+gathers[0].seconds+gathers[1].seconds, true
			}
		}
		for _, link := range n.links {
			t.links[i] = append(t.links[i], s.priceLink(link, l, charge))
		}
	}
	return t
}

func (s *space) priceLink(link link, l *layout, charge func(whole, split float64, by *split) float64) []toll {
	gives, takes, t := s.nodes[link.giver].rules, s.nodes[link.taker].rules, &s.tensors[link.tensor]
	table, needs := make([]toll, len(gives)*len(takes)), make([]placed, len(takes))
	for j := range takes {
		needs[j] = l.place(takes[j].needs[link.takePort])
	}
	for i := range gives {
		from := l.place(gives[i].gives[link.givePort])
		for j, to := range needs {
			seconds := l.move(t, from, to).seconds
			// A parameter does not wait on any computation, so its collective ends no stage. But the copy is held.
			priced := toll{seconds, seconds > 0 && t.role != parameter}
			if seconds > 0 && t.role == parameter {
				whole, split := to.bytes(t.bytes)
				priced.seconds += charge(whole, split, to.split)
			}
			if link.giver < link.taker {
				table[i*len(takes)+j] = priced
			} else {
				table[j*len(gives)+i] = priced
			}
		}
	}
	return table
}

// bytes divides a tensor's bytes into those that each device has and those that are shared out.
func (p placed) bytes(all float64) (whole, split float64) {
	if p.property == gathered {
		return 0, all
	}
	return all, 0
}

// advance moves the clocks past a node that takes this rule, given the rules of the earlier nodes.
func (t *tolls) advance(c clocks, at, rule int, ruleOf func(node int) int) {
	for i, l := range t.nodes[at].links {
		c.pay(t.links[at][i][ruleOf(l.earlier())*len(t.rules[at])+rule])
	}
	priced := &t.rules[at][rule]
	for k := range c {
		c[k] += priced.compute[k]
	}
	c.pay(priced.toll)
}

// total is what the search minimises.
func (t *tolls) total(chosen choice) float64 {
	c := make(clocks, t.kinds)
	for at, rule := range chosen {
		t.advance(c, at, int(rule), func(node int) int { return int(chosen[node]) })
	}
	return slices.Max(c)
}
