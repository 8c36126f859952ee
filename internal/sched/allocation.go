package sched

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
)

// Share is a gang's GPUs on one node.
type Share struct{ Node, GPUs int }

// Allocation is a gang and the plan that it runs. The zero value holds nothing.
// Shares are in order of node, and are never changed in place.
type Allocation struct {
	Plan   string
	Shares []Share
	PerGPU cluster.Host
}

// Held reports whether the allocation has any GPUs.
func (a Allocation) Held() bool { return len(a.Shares) > 0 }

// GPUs returns the size of the gang.
func (a Allocation) GPUs() int {
	total := 0
	for _, share := range a.Shares {
		total += share.GPUs
	}
	return total
}

// On returns the gang's GPUs on one node.
func (a Allocation) On(node int) int {
	for _, share := range a.Shares {
		if share.Node == node {
			return share.GPUs
		}
	}
	return 0
}

// Cost adds up a figure given per GPU of each type.
func (a Allocation) Cost(c *cluster.Cluster, perType []float64) float64 {
	total := 0.0
	for _, share := range a.Shares {
		total += perType[c.Nodes[share.Node].Type] * float64(share.GPUs)
	}
	return total
}

// ByType returns the gang's GPUs of each type.
func (a Allocation) ByType(c *cluster.Cluster) []float64 {
	gpus := make([]float64, len(c.Types))
	for _, share := range a.Shares {
		gpus[c.Nodes[share.Node].Type] += float64(share.GPUs)
	}
	return gpus
}

// Layout returns the gang's GPUs per node.
func (a Allocation) Layout() cluster.Layout { return a.appendLayout(nil) }

func (a Allocation) appendLayout(layout cluster.Layout) cluster.Layout {
	for _, share := range a.Shares {
		layout = append(layout, share.GPUs)
	}
	layout.Sort()
	return layout
}

// Equal reports whether going from one allocation to the other needs no restart.
func (a Allocation) Equal(b Allocation) bool {
	return slices.Equal(a.Shares, b.Shares) && a.Plan == b.Plan && a.PerGPU == b.PerGPU
}

// Beyond returns the part of the allocation that another does not cover.
func (a Allocation) Beyond(other Allocation) Allocation {
	rest := Allocation{PerGPU: a.PerGPU}
	for _, share := range a.Shares {
		share.GPUs -= other.On(share.Node)
		if share.GPUs > 0 {
			rest.Shares = append(rest.Shares, share)
		}
	}
	return rest
}
