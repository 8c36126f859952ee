package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// pool is a cluster's nodes of one GPU type: the largest first, and among those the ones with the fastest network.
type pool struct {
	gpu   cluster.GPU
	nodes []cluster.Node
}

func poolsOf(c *cluster.Cluster) []pool {
	pools := make([]pool, len(c.Types))
	for _, node := range c.Nodes {
		if node.GPUs > 0 {
			pools[node.Type].nodes = append(pools[node.Type].nodes, node)
		}
	}
	for i := range pools {
		pools[i].gpu = c.Types[i]
		slices.SortStableFunc(pools[i].nodes, func(a, b cluster.Node) int { return cmp.Or(b.GPUs-a.GPUs, cmp.Compare(b.Network, a.Network)) })
	}
	return slices.DeleteFunc(pools, func(p pool) bool { return len(p.nodes) == 0 })
}

func (p pool) gpus() (total int) {
	for _, node := range p.nodes {
		total += node.GPUs
	}
	return total
}

// widest returns the GPUs of the largest node.
func (p pool) widest() int { return p.nodes[0].GPUs }

// tier is the nodes that can each give width GPUs.
type tier struct{ width, nodes int }

func (t tier) gpus() int { return t.width * t.nodes }

// tiers returns one for each size of node, with the most GPUs first. It leaves out the rest if there are many.
func (p pool) tiers() (tiers []tier) {
	const most = 3
	for i, node := range p.nodes {
		if i+1 == len(p.nodes) || p.nodes[i+1].GPUs != node.GPUs {
			tiers = append(tiers, tier{node.GPUs, i + 1})
		}
	}
	slices.SortStableFunc(tiers, func(a, b tier) int { return b.gpus() - a.gpus() })
	return tiers[:min(len(tiers), most)]
}

// even spreads a gang evenly over as few nodes as it can. It returns nil if it cannot.
func (p pool) even(gpus int) cluster.Layout {
	for _, nodes := range cost.Divisors(gpus, len(p.nodes)) {
		if gpus/nodes <= p.nodes[nodes-1].GPUs {
			return slices.Repeat([]int{gpus / nodes}, nodes)
		}
	}
	return nil
}

// packed fills the largest nodes in turn, as in 4+1. It returns nil if there are too few GPUs.
func (p pool) packed(gpus int) (layout cluster.Layout) {
	for _, node := range p.nodes {
		layout = append(layout, min(gpus, node.GPUs))
		gpus -= node.GPUs
		if gpus <= 0 {
			return layout
		}
	}
	return nil
}

// balanced deals a gang out over this many nodes in turn, as in 3+2. They must have room for it.
func (p pool) balanced(gpus, nodes int) cluster.Layout {
	layout := make(cluster.Layout, nodes)
	for i := 0; gpus > 0; i = (i + 1) % nodes {
		if layout[i] < p.nodes[i].GPUs {
			layout[i]++
			gpus--
		}
	}
	return layout
}

// layouts returns the ways to lay a gang over nodes. With fragments, it adds some that suit a cluster whose nodes are partly taken.
// It also has any of the others that are of this size, and that the nodes can hold.
func (p pool) layouts(gpus int, fragments bool, others ...cluster.Layout) (gangs []cost.Hardware) {
	packed := p.packed(gpus)
	if packed == nil {
		return nil
	}
	layouts := []cluster.Layout{p.even(gpus), p.balanced(gpus, len(packed))}
	if fragments {
		layouts = append(layouts, packed)
		if len(packed) == 1 && gpus > 1 && len(p.nodes) > 1 {
			layouts = append(layouts, p.balanced(gpus, 2))
		}
	}
	for _, layout := range others {
		if layout.GPUs() == gpus && p.holds(layout) {
			layouts = append(layouts, layout)
		}
	}
	for i, layout := range layouts {
		if layout != nil && !slices.ContainsFunc(layouts[:i], func(other cluster.Layout) bool { return slices.Equal(layout, other) }) {
			gangs = append(gangs, cost.Hardware{Nodes: p.take(layout)})
		}
	}
	return gangs
}

func (p pool) holds(layout cluster.Layout) bool {
	firstNodes := p.nodes[:min(len(layout), len(p.nodes))]
	return slices.EqualFunc(layout, firstNodes, func(gpus int, node cluster.Node) bool { return gpus <= node.GPUs })
}

// take puts a layout on the first nodes. Each group of like ones has the slowest network and the least host of any in it.
func (p pool) take(layout cluster.Layout) (groups []cost.Nodes) {
	for i, gpus := range layout {
		node := &p.nodes[i]
		if i == 0 || gpus != layout[i-1] {
			groups = append(groups, cost.Nodes{GPU: p.gpu, GPUs: gpus})
		}
		group := &groups[len(groups)-1]
		group.Count++
		group.Network = leastStated(group.Network, node.Network)
		group.Host = cluster.Host{CPUs: leastStated(group.Host.CPUs, node.CPUs), Memory: leastStated(group.Host.Memory, node.Memory)}
	}
	return groups
}

// leastStated returns the smaller value, where zero means that none was stated.
func leastStated[T cmp.Ordered](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// alone is hardware of like nodes.
func alone(nodes cost.Nodes) cost.Hardware { return cost.Hardware{Nodes: []cost.Nodes{nodes}} }
