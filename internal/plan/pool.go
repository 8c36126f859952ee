package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// pool is the nodes of one GPU type that can each give perNode GPUs, fastest network first.
type pool struct {
	kind     int // index into Cluster.Types
	gpu      cluster.GPU
	perNode  int
	networks []float64
	host     cluster.Host // the least that any of the nodes states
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
		var host cluster.Host
		for n, node := range nodes {
			networks = append(networks, node.Network)
			host = cluster.Host{CPUs: leastStated(host.CPUs, node.CPUs), Memory: leastStated(host.Memory, node.Memory)}
			if n+1 == len(nodes) || nodes[n+1].GPUs != node.GPUs {
				slices.SortFunc(networks, func(a, b float64) int { return cmp.Compare(b, a) })
				pools = append(pools, pool{i, c.Types[i], node.GPUs, slices.Clone(networks), host})
			}
		}
	}
	return pools
}

// leastStated returns the smaller value, where zero means that none was stated.
func leastStated[T cmp.Ordered](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }

// mainPools keeps, for each type whose speed can be predicted, this many of its pools: those with the most GPUs.
func mainPools(c *cluster.Cluster, most int) []pool {
	pools, kept := poolsOf(c), make([]int, len(c.Types))
	slices.SortStableFunc(pools, func(a, b pool) int { return cmp.Or(a.kind-b.kind, b.gpus()-a.gpus()) })
	return slices.DeleteFunc(pools, func(p pool) bool {
		kept[p.kind]++
		return kept[p.kind] > most || !p.gpu.HasFigures()
	})
}

// poolsPerType bounds the work on a cluster whose nodes come in many sizes.
const poolsPerType = 3

func (p pool) gpus() int { return p.perNode * len(p.networks) }

// take spreads a gang evenly over as few nodes as it can. The slowest of them sets the network.
func (p pool) take(gpus int) (cost.Nodes, bool) {
	for _, nodes := range cost.Divisors(gpus, len(p.networks)) {
		if gpus/nodes <= p.perNode {
			return cost.Nodes{GPU: p.gpu, Count: nodes, GPUs: gpus / nodes, Network: p.networks[nodes-1], Host: p.host}, true
		}
	}
	return cost.Nodes{}, false
}

// alone is hardware of one type.
func alone(nodes cost.Nodes) cost.Hardware { return cost.Hardware{Nodes: []cost.Nodes{nodes}} }

// gang is hardware of one type.
type gang struct {
	kind int
	cost.Hardware
}

// gangs lists, once each, the gangs of up to this many GPUs that are worth comparing: within one node, and then of whole nodes.
func (s *searcher) gangs(c *cluster.Cluster, most int) []gang {
	var gangs []gang
	seen := map[[3]int]bool{}
	for _, p := range mainPools(c, poolsPerType) {
		sizes := append(s.sizes(p, 1, min(p.perNode, most)), s.sizes(p, p.perNode, min(len(p.networks), most/p.perNode))...)
		slices.Sort(sizes)
		for _, gpus := range sizes {
			nodes, _ := p.take(gpus) // every size is within a node, or of whole ones
			if key := [3]int{p.kind, nodes.Count, nodes.GPUs}; !seen[key] {
				gangs, seen[key] = append(gangs, gang{p.kind, alone(nodes)}), true
			}
		}
	}
	return gangs
}

// sizes doubles from unit GPUs up to most units, and adds the largest few counts above that which
// the workload can be split over: the very largest may split only awkwardly, as 7 does.
func (s *searcher) sizes(p pool, unit, most int) []int {
	const extras, mostTried = 3, 512
	var sizes []int
	doubled := 1
	for ; doubled <= most; doubled *= 2 {
		sizes = append(sizes, doubled*unit)
	}
	wanted := len(sizes) + extras
	for count := most; count > max(doubled/2, most-mostTried) && len(sizes) < wanted; count-- {
		if nodes, _ := p.take(count * unit); len(s.splits(alone(nodes))) > 0 {
			sizes = append(sizes, count*unit)
		}
	}
	return sizes
}
