// Package sched is the scheduler's pure core: a State goes in, and a checked Decision with reasons
// comes out. The simulator and the live loop both call Decide, and nothing else, to schedule.
package sched

import (
	"fmt"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/units"
)

// State is all that a policy may know.
type State struct {
	Now     units.Seconds
	Cluster *cluster.Cluster
	Jobs    []Job // those that have arrived and not ended, in order of arrival
}

// Job is the scheduler's belief about one job. Speeds and lengths may be wrong.
type Job struct {
	Name      string
	Submitted units.Seconds
	Menu      *Menu // every way in which it may run
	Request   Request

	Steps float64 // in all; 0 if unknown
	Done  float64

	// Resumable jobs can be stopped and moved. Any other keeps its GPUs until it ends.
	Resumable bool
	// Restart is how long each start holds GPUs before it makes progress.
	Restart units.Seconds

	Current Allocation
	// Warmup is what is left of Restart on the Current allocation.
	Warmup units.Seconds
}

// Pinned reports whether the job has to stay where it is.
func (j *Job) Pinned() bool { return j.Current.Held() && !j.Resumable }

// Request is what the user asked for. It binds only policies that run requests as given.
// A zero field means any.
type Request struct {
	Type string
	GPUs int
	Plan string
}

// Matches reports whether an option is what was asked for.
func (r Request) Matches(c *cluster.Cluster, o *Option) bool {
	return (r.GPUs == 0 || r.GPUs == o.Layout.GPUs()) &&
		(r.Type == "" || r.Type == c.Types[o.Type].Name) &&
		(r.Plan == "" || r.Plan == o.Plan)
}

// Share is a gang's GPUs on one node.
type Share struct{ Node, GPUs int }

// Allocation is a gang and the plan that it runs. The zero value holds nothing.
// Shares are in order of node, and are never changed in place.
type Allocation struct {
	Plan   string
	Shares []Share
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

// Layout returns the gang's GPUs per node.
func (a Allocation) Layout() cluster.Layout {
	layout := make(cluster.Layout, len(a.Shares))
	for i, share := range a.Shares {
		layout[i] = share.GPUs
	}
	layout.Sort()
	return layout
}

// Equal reports whether going from one allocation to the other needs no restart.
func (a Allocation) Equal(b Allocation) bool {
	return a.Plan == b.Plan && slices.Equal(a.Shares, b.Shares)
}

// Assignment is what one job should hold from now on, and why.
type Assignment struct {
	Allocation
	Reason Reason
}

// Decision has one Assignment for each of State.Jobs, in the same order.
type Decision []Assignment

// Policy proposes decisions. It may remember earlier ones, so one instance serves one cluster.
// It must not change the State, and equal histories must give equal decisions.
type Policy interface {
	Propose(*State) Decision
}

// Decide asks the policy and checks its answer. On an error, nothing of the answer may be applied.
func Decide(policy Policy, state *State) (Decision, error) {
	decision := policy.Propose(state)
	if err := Check(state, decision); err != nil {
		return nil, fmt.Errorf("the policy's decision at %.3f s is illegal: %w", state.Now, err)
	}
	return decision, nil
}
