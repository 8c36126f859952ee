package sched

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/units"
)

// Use sets the state's cluster to what is usable, plus whatever pinned jobs hold beyond that. So on a node
// that is drained or has shrunk, they finish, and nothing takes their place.
func (s *State) Use(usable *cluster.Cluster) {
	s.Cluster = usable.Clone()
	pinned := make([]room, len(usable.Nodes))
	for i := range s.Jobs {
		if job := &s.Jobs[i]; job.Pinned() {
			for _, share := range job.Current.Shares {
				pinned[share.Node].add(share.GPUs, job.Current.PerGPU)
			}
		}
	}
	for i, held := range pinned {
		node := &s.Cluster.Nodes[i]
		has := roomOf(*node)
		node.GPUs = max(node.GPUs, held.gpus)
		if held.cpus > has.cpus {
			node.CPUs = held.cpus
		}
		if held.mebibytes > has.mebibytes {
			node.Memory = units.Bytes(held.mebibytes) * mebibyte
		}
	}
}

// Placeable returns a test of whether any option of a menu would fit the cluster if it were empty. It remembers its answers.
func Placeable(usable *cluster.Cluster) func(*Menu) bool {
	empty, answers := NewLedger(usable), map[*Menu]bool{}
	return func(m *Menu) bool {
		if _, known := answers[m]; !known {
			answers[m] = slices.ContainsFunc(m.Options, func(o Option) bool { return empty.CanPlace(&o) })
		}
		return answers[m]
	}
}
