package sched

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/units"
)

// Use sets the state's cluster to what is usable, plus whatever pinned jobs hold beyond that. So on a node
// that is drained or has shrunk, they finish, and nothing takes their place.
func (s *State) Use(usable *cluster.Cluster) {
	c, pinned := *usable, make([]room, len(usable.Nodes))
	c.Nodes, s.Cluster = slices.Clone(c.Nodes), &c
	for i := range s.Jobs {
		if job := &s.Jobs[i]; job.Pinned() {
			for _, share := range job.Current.Shares {
				pinned[share.Node].add(share.GPUs, job.Current.PerGPU)
			}
		}
	}
	for i, held := range pinned {
		node := &c.Nodes[i]
		has := roomOf(*node)
		if node.GPUs = max(node.GPUs, held.gpus); held.cpus > has.cpus {
			node.CPUs = held.cpus
		}
		if held.mebibytes > has.mebibytes {
			node.Memory = units.Bytes(held.mebibytes) * mebibyte
		}
	}
}
