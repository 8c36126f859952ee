package capacity

import (
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// holdings has an amount for each node.
type holdings []Holding

// fit returns how many of a node's GPUs have so much beside each.
func (h holdings) fit(node int, each cluster.Host) int {
	gpus := h[node].GPUs
	if each.CPUs > 0 {
		gpus = min(gpus, h[node].CPUs/each.CPUs)
	}
	if each.Memory > 0 {
		gpus = min(gpus, int((h[node].Memory+1)/each.Memory)) // a byte makes up for rounding
	}
	return max(0, gpus)
}

// take removes as many of these GPUs as there are, and returns how many that was.
func (h holdings) take(node, gpus int, each cluster.Host) int {
	gpus = min(gpus, h.fit(node, each))
	h[node] = h[node].Plus(-gpus, each)
	return gpus
}

// within returns the cluster cut down to the holdings.
func (h holdings) within(whole *cluster.Cluster) *cluster.Cluster {
	const least = units.GiB / 1024 // none would mean no limit
	c := whole.Clone()
	for i := range c.Nodes {
		node := &c.Nodes[i]
		node.GPUs = min(node.GPUs, h[i].GPUs)
		node.Host = cluster.Host{CPUs: max(1, h[i].CPUs), Memory: max(least, h[i].Memory)}
	}
	return c
}

func (h holdings) add(a sched.Allocation) {
	for _, share := range a.Shares {
		h[share.Node] = h[share.Node].Plus(share.GPUs, a.PerGPU)
	}
}

// cover takes what it can of an allocation, and returns the rest.
func (h holdings) cover(a sched.Allocation) sched.Allocation {
	rest := sched.Allocation{PerGPU: a.PerGPU}
	for _, share := range a.Shares {
		share.GPUs -= h.take(share.Node, share.GPUs, a.PerGPU)
		if share.GPUs > 0 {
			rest.Shares = append(rest.Shares, share)
		}
	}
	return rest
}
