package plan

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/sched"
)

// OptionSet says which kinds of plan Options may offer.
type OptionSet struct{ Offload, Mixed bool }

// Options returns the best plan for each GPU type and count, for the simulator.
func Options(w cost.Workload, c *cluster.Cluster, _ OptionSet) []sched.Option {
	var options []sched.Option
	for _, p := range Scaling(w, c).Plans {
		options = append(options, sched.Option{
			Type: c.TypeNamed(p.Hardware.GPU.Name), Layout: slices.Repeat(cluster.Layout{p.Hardware.GPUsPerNode}, p.Nodes()),
			Plan: p.Plan.String(), Step: p.Step,
		})
	}
	return options
}
