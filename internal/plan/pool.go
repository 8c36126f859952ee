package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
)

// pool is the nodes of one GPU type that can each give perNode GPUs, fastest network first.
type pool struct {
	gpu      cluster.GPU
	perNode  int
	networks []float64
}

// poolsOf returns a pool for each node size of each type. A large node also counts in the pools of smaller ones.
func poolsOf(c *cluster.Cluster) []pool {
	nodesOfType := make([][]cluster.Node, len(c.Types))
	for _, node := range c.Nodes {
		nodesOfType[node.Type] = append(nodesOfType[node.Type], node)
	}
	var pools []pool
	for i, nodes := range nodesOfType {
		slices.SortStableFunc(nodes, func(a, b cluster.Node) int { return b.GPUs - a.GPUs })
		var networks []float64
		for n, node := range nodes {
			networks = append(networks, node.Network)
			if n+1 == len(nodes) || nodes[n+1].GPUs != node.GPUs {
				slices.SortFunc(networks, func(a, b float64) int { return cmp.Compare(b, a) })
				pools = append(pools, pool{gpu: c.Types[i], perNode: node.GPUs, networks: slices.Clone(networks)})
			}
		}
	}
	return pools
}

// hardware spreads a gang evenly over as few nodes as it can. The slowest of them sets the network.
func (p pool) hardware(gpus int) (cost.Hardware, bool) {
	for _, nodes := range divisors(gpus) {
		if gpus/nodes <= p.perNode && nodes <= len(p.networks) {
			return cost.Hardware{GPU: p.gpu, GPUsPerNode: gpus / nodes, Network: p.networks[nodes-1]}, true
		}
	}
	return cost.Hardware{}, false
}

// sizes lists the GPU counts worth comparing, within one node and then in whole nodes.
func (p pool) sizes(w cost.Workload) []int {
	sizes := append(ladder(w, 1, p.perNode, p.perNode), ladder(w, p.perNode, len(p.networks), p.perNode)...)
	slices.Sort(sizes)
	return slices.Compact(sizes)
}

// ladder doubles from unit GPUs up to most units, and adds the largest few counts above that which
// the workload can be split over: the very largest may split only awkwardly, as 7 does.
func ladder(w cost.Workload, unit, most, perNode int) []int {
	const extras = 3
	var sizes []int
	doubled := 1
	for ; doubled <= most; doubled *= 2 {
		sizes = append(sizes, doubled*unit)
	}
	wanted := len(sizes) + extras
	for count := most; count > doubled/2 && len(sizes) < wanted; count-- {
		if gpus := count * unit; canSplit(w, gpus, min(gpus, perNode)) {
			sizes = append(sizes, gpus)
		}
	}
	return sizes
}

func canSplit(w cost.Workload, gpus, gpusPerNode int) bool {
	for range splits(w, gpus, gpusPerNode) {
		return true
	}
	return false
}
