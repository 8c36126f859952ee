package shard

import "slices"

type nodeKind uint8

const (
	computes nodeKind = iota
	loads
	forks
	ends
)

// node is one choice of rule: for an operator, for loading a parameter, for a fork, or for the loss.
type node struct {
	nodeKind
	subject int // the operator, or else the tensor
	rules   []rule
	links   []link // to earlier nodes
	last    int    // the last node that links to it, or itself
}

// link is a tensor that one node gives and another needs. Whatever turns the one form into the other is part of the link.
type link struct {
	tensor                 int
	producer, producerPort int
	consumer, consumerPort int
}

func (l link) earlier() int { return min(l.producer, l.consumer) }

// space is all the programs for a graph: one for each way to choose a rule at every node. Given tensors have no
// nodes, since any form of them is at hand.
type space struct {
	*Graph
	nodes []node
}

// choice is the index of a rule for each node.
type choice []uint8

type spaceBuilder struct {
	space
	sources [][2]int // by tensor: the node and port that give it
	loaded  []bool
	partial []bool
}

func newSpace(g *Graph) *space {
	b := spaceBuilder{space{Graph: g}, make([][2]int, len(g.tensors)), make([]bool, len(g.tensors)), make([]bool, len(g.tensors))}
	for i := range g.ops {
		o := &g.ops[i]
		if o.given {
			continue
		}
		at := b.add(node{nodeKind: computes, subject: i, rules: g.rulesOf(o, b.partial)}, o.in, o.segment)
		for port, t := range o.out {
			b.sources[t] = [2]int{at, port}
			b.partial[t] = slices.ContainsFunc(b.nodes[at].rules, func(r rule) bool { return r.gives[port].property == reduced })
			if g.tensors[t].uses > 1 {
				fork := node{nodeKind: forks, subject: t, rules: g.forkRules(&g.tensors[t], o.segment, b.partial[t])}
				b.sources[t] = [2]int{b.add(fork, []int{t}, o.segment), 0}
			}
		}
	}
	b.add(node{nodeKind: ends, subject: g.loss, rules: []rule{{needs: []form{{property: reduced}}}}}, []int{g.loss}, 0)
	return &b.space
}

// add appends a node, and after it the loads of the parameters that it is the first to use. In that order a
// parameter with one user is settled at once, and never widens the search.
func (b *spaceBuilder) add(n node, operands []int, segment int) int {
	at := len(b.nodes)
	n.last = at
	b.nodes = append(b.nodes, n)
	for port, index := range operands {
		t := &b.tensors[index]
		if t.given {
			continue
		}
		if t.role == parameter && !b.loaded[index] {
			factors := slices.ContainsFunc(n.rules, func(r rule) bool { return r.needs[port].property == factored })
			b.loaded[index] = true
			b.sources[index] = [2]int{len(b.nodes), 0}
			b.nodes = append(b.nodes, node{nodeKind: loads, subject: index, rules: b.loadRules(t, segment, factors), last: len(b.nodes)})
		}
		l := link{index, b.sources[index][0], b.sources[index][1], at, port}
		later := max(l.producer, at)
		b.nodes[later].links = append(b.nodes[later].links, l)
		b.nodes[l.earlier()].last = max(b.nodes[l.earlier()].last, later)
	}
	return at
}

// dataParallel returns the part of the space where parameters are whole, and every operator splits the batch if it can.
func (s *space) dataParallel() *space {
	part := &space{s.Graph, slices.Clone(s.nodes)}
	for i := range part.nodes {
		n := &part.nodes[i]
		switch n.nodeKind {
		case loads:
			n.rules = n.rules[:1]
		case computes:
			splits := slices.ContainsFunc(n.rules, func(r rule) bool { return r.batch })
			n.rules = slices.DeleteFunc(slices.Clone(n.rules), func(r rule) bool { return r.factors || r.batch != splits || !splits && r.letter != 0 })
		}
	}
	return part
}
