// Package shard synthesises one program for all of a gang's devices, with uneven shards, after HAP
// (Zhang et al., EuroSys 2024). docs/reference/sharding.md gives the method.
package shard

import (
	"slices"
	"strings"
)

// Graph is a model's forward pass, from a global batch to its loss. It does not change once it is read.
type Graph struct {
	// Batch is the samples in the global batch.
	Batch       int
	fingerprint string
	tensors     []tensor
	ops         []op // each after those that it reads from
	loss        int
	segments    int
}

type role int

const (
	result role = iota
	batchInput
	buffer
	parameter
)

type tensor struct {
	name  string
	role  role
	shape []int
	bytes float64
	grad  bool // a gradient flows back through it

	uses int
	// given is set if no parameter bears on it, so that each device can make whatever part it needs.
	given    bool
	producer int // index into Graph.ops, for a result
	base     int // the tensor whose memory it shares, which may be itself
	axes     []axis
}

// op is an operator, described only by what its rules are made from.
type op struct {
	name, module, block string
	in, out             []int
	// letters has a word for each operand and then each result, with a letter for each dimension or a dot for
	// one that cannot be split. A letter that a result lacks is summed over. An operator with no rule has none.
	letters []string
	// linear lists the sets of operands in which the operator is linear.
	linear [][]int
	keeps  map[int]bool // the tensors that it holds for the backward pass
	flops  float64
	view   bool // it moves no memory
	random bool
	// affine multiplies its first operand's rows by its second, a matrix.
	affine bool

	given   bool
	segment int
}

func (o *op) tensors() []int { return slices.Concat(o.in, o.out) }

// analyse fills in what follows from the tensors and operators.
func (g *Graph) analyse() {
	for i := range g.tensors {
		t := &g.tensors[i]
		t.base = i
		t.given = t.role == batchInput || t.role == buffer
	}
	for i := range g.ops {
		o := &g.ops[i]
		o.given = true
		for _, t := range o.in {
			g.tensors[t].uses++
			o.given = o.given && g.tensors[t].given
		}
		for _, t := range o.out {
			g.tensors[t].producer = i
			g.tensors[t].given = o.given
			if o.view && len(o.in) > 0 {
				g.tensors[t].base = g.tensors[o.in[0]].base
			}
		}
	}
	g.tensors[g.loss].uses++
	g.findAxes()
	g.findSegments()
}

// Parameters counts the model's parameters, of those that the loss depends on.
func (g *Graph) Parameters() (count float64) {
	for _, t := range g.tensors {
		if t.role == parameter {
			count += t.elements()
		}
	}
	return count
}

// Operators counts the graph's operators.
func (g *Graph) Operators() int { return len(g.ops) }

// WithoutRules names the operators that no rule splits, and which every device therefore runs whole.
func (g *Graph) WithoutRules() []string {
	names := []string{}
	for _, o := range g.ops {
		if o.letters == nil {
			names = append(names, o.name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (t *tensor) elements() float64 {
	count := 1.0
	for _, length := range t.shape {
		count *= float64(length)
	}
	return count
}

// distinctLetters returns the operator's letters, once each, in order of appearance.
func (o *op) distinctLetters() []byte {
	var found []byte
	for _, letter := range []byte(strings.Join(o.letters, "")) {
		if letter != '.' && !slices.Contains(found, letter) {
			found = append(found, letter)
		}
	}
	return found
}
