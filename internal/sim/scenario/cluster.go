package scenario

import (
	"fmt"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
)

func readCluster(source Source, changes Changes) (*cluster.Cluster, error) {
	c := changes.Cluster
	if c == nil {
		file, err := source.Open("cluster.csv")
		if err != nil {
			return nil, err
		}
		if c, err = cluster.ReadLabelledCSV(file); err != nil {
			return nil, err
		}
	}
	return changes.Apply(c), nil
}

// Apply returns a copy of a cluster, with the profile's GPUs described and the added ones added.
func (changes Changes) Apply(to *cluster.Cluster) *cluster.Cluster {
	c := to.Clone()
	changes.Planner.Profile.Describe(c)
	if changes.Add != nil {
		add(c, changes.Add)
	}
	return c
}

// typeFor returns the type that a label means, or -1.
func typeFor(c *cluster.Cluster, label string) int {
	if kind := c.TypeNamed(label); kind >= 0 {
		return kind
	}
	return slices.IndexFunc(c.Types, func(gpu cluster.GPU) bool { return gpu.HasFigures() && gpu.Matches(label) })
}

// add appends GPUs. More of a type that is there already come in nodes like its first.
func add(c, more *cluster.Cluster) {
	for kind, gpus := range more.Capacity() {
		like := more.Nodes[slices.IndexFunc(more.Nodes, func(n cluster.Node) bool { return n.Type == kind })]
		if own := typeFor(c, more.Types[kind].Name); own >= 0 {
			like = c.Nodes[slices.IndexFunc(c.Nodes, func(n cluster.Node) bool { return n.Type == own })]
		} else {
			like.Type, c.Types = len(c.Types), append(c.Types, more.Types[kind])
		}
		for size := like.GPUs; gpus > 0; gpus -= size {
			like.Name, like.GPUs = fmt.Sprintf("added-%d", len(c.Nodes)), min(size, gpus)
			c.Nodes = append(c.Nodes, like)
		}
	}
}

// checkAdded refuses GPUs that no job has a speed for, as the answer would be that they gain nothing.
func (s *Scenario) checkAdded(more *cluster.Cluster) error {
	if more == nil {
		return nil
	}
	for _, gpu := range more.Types {
		kind := typeFor(s.Cluster, gpu.Name)
		if !slices.ContainsFunc(s.Jobs, func(job Job) bool {
			return slices.ContainsFunc(job.Menu.Sizes, func(size sched.Size) bool { return size.Type == kind })
		}) {
			return fmt.Errorf("no job has a speed on the added %s; give speeds.csv rows for it, or name real models in jobs.csv", gpu.Name)
		}
	}
	return nil
}
