package sched

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
)

// Ledger tracks free GPUs while a decision is built, and places gangs on nodes.
type Ledger struct {
	cluster *cluster.Cluster
	free    []int // by node
	// byFree[type][n] lists the nodes of that type with n free GPUs, so that placing a gang does
	// not scan the cluster. position is each node's index in its list.
	byFree   [][][]int
	position []int
	total    []int // free GPUs by type
}

// NewLedger starts with every GPU free.
func NewLedger(c *cluster.Cluster) *Ledger {
	l := &Ledger{
		cluster: c, free: make([]int, len(c.Nodes)), position: make([]int, len(c.Nodes)),
		byFree: make([][][]int, len(c.Types)), total: make([]int, len(c.Types)),
	}
	// Lists are used from the end, so this makes the first node the first choice.
	for i, node := range slices.Backward(c.Nodes) {
		for len(l.byFree[node.Type]) <= node.GPUs {
			l.byFree[node.Type] = append(l.byFree[node.Type], nil)
		}
		l.file(i, node.GPUs)
	}
	return l
}

// Free returns the number of free GPUs of a type.
func (l *Ledger) Free(kind int) int { return l.total[kind] }

// Fits reports whether the allocation's GPUs are free.
func (l *Ledger) Fits(a Allocation) bool {
	return !slices.ContainsFunc(a.Shares, func(s Share) bool { return s.GPUs > l.free[s.Node] })
}

// Take marks an allocation's GPUs as used. It must fit.
func (l *Ledger) Take(a Allocation) {
	for _, share := range a.Shares {
		l.change(share.Node, -share.GPUs)
	}
}

// Release undoes Take.
func (l *Ledger) Release(a Allocation) {
	for _, share := range a.Shares {
		l.change(share.Node, share.GPUs)
	}
}

// Find places an option on the fullest nodes that fit, which keeps whole nodes free for large gangs.
// It takes nothing, and fails only if no placement exists.
func (l *Ledger) Find(o *Option) (Allocation, bool) {
	if o.Layout.GPUs() > l.total[o.Type] {
		return Allocation{}, false
	}
	var buffer [16]Share
	shares := buffer[:0]
	for _, gpus := range o.Layout {
		node, ok := l.fullestWith(o.Type, gpus, shares)
		if !ok {
			return Allocation{}, false
		}
		shares = append(shares, Share{node, gpus})
	}
	placed := slices.Clone(shares)
	slices.SortFunc(placed, func(a, b Share) int { return a.Node - b.Node })
	return Allocation{Plan: o.Plan, Shares: placed}, true
}

func (l *Ledger) fullestWith(kind, gpus int, chosen []Share) (node int, ok bool) {
	for free := gpus; free < len(l.byFree[kind]); free++ {
		nodes := l.byFree[kind][free]
		left := len(nodes)
		for _, share := range chosen {
			if l.free[share.Node] == free {
				left--
			}
		}
		if left > 0 {
			return nodes[left-1], true
		}
	}
	return 0, false
}

func (l *Ledger) change(node, by int) {
	kind, free := l.cluster.Nodes[node].Type, l.free[node]
	nodes := l.byFree[kind][free]
	moved := nodes[len(nodes)-1]
	nodes[l.position[node]], l.position[moved] = moved, l.position[node]
	l.byFree[kind][free] = nodes[:len(nodes)-1]
	l.total[kind] -= free
	l.file(node, free+by)
}

func (l *Ledger) file(node, free int) {
	kind := l.cluster.Nodes[node].Type
	l.free[node], l.position[node] = free, len(l.byFree[kind][free])
	l.byFree[kind][free] = append(l.byFree[kind][free], node)
	l.total[kind] += free
}
