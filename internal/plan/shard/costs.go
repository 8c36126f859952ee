package shard

import "slices"

// delay is time that every device spends, as in a collective. At a barrier they first wait for the slowest, which ends a stage.
type delay struct {
	seconds float64
	barrier bool
}

// clocks is the time so far on the busiest device of each kind.
type clocks []float64

func (c clocks) add(t delay) {
	latest := slices.Max(c)
	for k := range c {
		if t.barrier {
			c[k] = latest
		}
		c[k] += t.seconds
	}
}

// costModel holds the cost of every rule and link of a search space, for one way to divide shards among the devices.
type costModel struct {
	*space
	kinds int
	rules [][]ruleCost // by node
	links [][][]delay  // by node, link, and the earlier node's rule × this node's rules + this node's rule
}

type ruleCost struct {
	delay
	compute []float64 // by kind
}

// memoryPenalty adds to a rule's cost for the memory that it holds, which steers the search to programs that need less.
type memoryPenalty struct {
	seconds float64 // charged for filling a device's memory
	// peaks is the share of a rule's temporary memory that is charged as if it were held. Only the largest
	// temporary really counts, but the search can only add costs up.
	peaks float64
}

func newCostModel(s *space, l *layout, penalty memoryPenalty) *costModel {
	t := &costModel{s, len(l.kinds), make([][]ruleCost, len(s.nodes)), make([][][]delay, len(s.nodes))}
	charge := func(whole, split float64, by *split) (most float64) {
		for k := range l.kinds {
			most = max(most, (whole+split*by.share(k))/l.kinds[k].memory)
		}
		return penalty.seconds * most
	}
	for i := range s.nodes {
		n := &s.nodes[i]
		t.rules[i] = make([]ruleCost, len(n.rules))
		for j := range n.rules {
			r, priced := &n.rules[j], &t.rules[i][j]
			by := l.split(r.cut)
			priced.seconds = charge(r.wholeBytes+penalty.peaks*r.peakBytes, r.splitBytes, by)
			priced.compute = make([]float64, len(l.kinds))
			for k, kind := range l.kinds {
				priced.compute[k] = r.whole.seconds(kind.Rates) + by.share(k)*r.split.seconds(kind.Rates)
			}
			if n.nodeKind == loads {
				priced.seconds += l.gradientAllReduce(&s.tensors[n.subject], r.gives[0].property)
			} else if r.factors {
				gathers := l.factors(s.Graph, &s.ops[n.subject], by)
				priced.seconds = priced.seconds + gathers[0].seconds + gathers[1].seconds
				priced.barrier = true
			}
		}
		for _, link := range n.links {
			t.links[i] = append(t.links[i], s.linkCosts(link, l, charge))
		}
	}
	return t
}

func (s *space) linkCosts(link link, l *layout, charge func(whole, split float64, by *split) float64) []delay {
	t := &s.tensors[link.tensor]
	gives, takes := s.nodes[link.producer].rules, s.nodes[link.consumer].rules
	table := make([]delay, len(gives)*len(takes))
	needs := make([]placed, len(takes))
	for j := range takes {
		needs[j] = l.place(takes[j].needs[link.consumerPort])
	}
	for i := range gives {
		from := l.place(gives[i].gives[link.producerPort])
		for j, to := range needs {
			seconds := l.move(t, from, to).seconds
			// A parameter does not wait on any computation, so its collective ends no stage. But the copy is held.
			priced := delay{seconds, seconds > 0 && t.role != parameter}
			if seconds > 0 && t.role == parameter && to.property == gathered {
				priced.seconds += charge(0, t.bytes, to.split)
			} else if seconds > 0 && t.role == parameter {
				priced.seconds += charge(t.bytes, 0, nil)
			}
			if link.producer < link.consumer {
				table[i*len(takes)+j] = priced
			} else {
				table[j*len(gives)+i] = priced
			}
		}
	}
	return table
}

// advance moves the clocks past a node that takes this rule, given the rules of the earlier nodes.
func (t *costModel) advance(c clocks, at, rule int, ruleOf func(node int) int) {
	for i, l := range t.nodes[at].links {
		c.add(t.links[at][i][ruleOf(l.earlier())*len(t.rules[at])+rule])
	}
	priced := &t.rules[at][rule]
	for k := range c {
		c[k] += priced.compute[k]
	}
	c.add(priced.delay)
}

// total is what the search minimises.
func (t *costModel) total(chosen choice) float64 {
	c := make(clocks, t.kinds)
	for at, rule := range chosen {
		t.advance(c, at, int(rule), func(node int) int { return int(chosen[node]) })
	}
	return slices.Max(c)
}
