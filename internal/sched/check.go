package sched

import (
	"errors"
	"fmt"
)

// Check is the one judge of decisions. It accepts a decision only if every job has a reason, every
// new gang is on its job's menu, no job that cannot resume is disturbed, and no node is overbooked.
func Check(state *State, decision Decision) error {
	if len(decision) != len(state.Jobs) {
		return fmt.Errorf("it covers %d jobs of %d", len(decision), len(state.Jobs))
	}
	used := make([]int, len(state.Cluster.Nodes))
	for i := range decision {
		if err := checkAssignment(state, &state.Jobs[i], &decision[i]); err != nil {
			return fmt.Errorf("job %q %w", state.Jobs[i].Name, err)
		}
		for _, share := range decision[i].Shares {
			used[share.Node] += share.GPUs
		}
	}
	for i, node := range state.Cluster.Nodes {
		if used[i] > node.GPUs {
			return fmt.Errorf("node %q has %d GPUs but %d are handed out", node.Name, node.GPUs, used[i])
		}
	}
	return nil
}

func checkAssignment(state *State, job *Job, next *Assignment) error {
	switch {
	case next.Reason.Cause == "":
		return errors.New("is given no reason")
	case next.Equal(job.Current):
		// Staying is always legal, even if the menu has since changed.
		return nil
	case job.Pinned():
		return errors.New("cannot resume, but is stopped or moved")
	case !next.Held():
		return nil
	}
	last := -1
	for _, share := range next.Shares {
		if share.Node <= last || share.Node >= len(state.Cluster.Nodes) {
			return fmt.Errorf("is placed on unknown, repeated or unordered nodes: %v", next.Shares)
		}
		last = share.Node
	}
	if _, ok := job.Menu.Step(state.Cluster, next.Allocation); !ok {
		return fmt.Errorf("has no option with plan %q on %s GPUs of those nodes", next.Plan, next.Layout())
	}
	return nil
}
