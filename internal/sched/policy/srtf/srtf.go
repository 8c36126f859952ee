// Package srtf runs the jobs with the shortest remaining time first, at the GPU count they asked for.
package srtf

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// Policy is preemptive shortest remaining time first, with backfill.
type Policy struct{}

// Propose gives each job in turn the type on which it ends soonest. Times include any restart, so a
// job is moved or overtaken only where that pays.
func (Policy) Propose(state *sched.State) sched.Decision {
	draft := paper.NewDraft(state, 0)
	budget, order := draft.Budget(), draft.Movable
	left := make([]units.Seconds, len(state.Jobs))
	for _, i := range order {
		_, left[i] = soonest(state, &state.Jobs[i], budget)
	}
	slices.SortFunc(order, func(a, b int) int { return cmp.Or(cmp.Compare(left[a], left[b]), a-b) })

	for _, i := range order {
		size, _ := soonest(state, &state.Jobs[i], budget)
		budget.Give(i, size)
	}
	draft.ArrangeSizes(budget.Sizes)
	for _, i := range order {
		draft.Backfill(i, paper.Requested(&state.Jobs[i]))
	}
	return draft.Decision(sched.Requested)
}

func soonest(state *sched.State, job *sched.Job, budget *paper.Budget) (best *sched.Size, left units.Seconds) {
	left = units.Seconds(math.Inf(1))
	for size := range paper.Requested(job) {
		if !budget.Affords(size) {
			continue
		}
		stays := paper.RunsAt(state.Cluster, job, size)
		time := paper.Delay(job, stays) + units.Seconds(job.StepsLeft())*size.Step
		if time < left || time == left && stays {
			best, left = size, time
		}
	}
	return best, left
}
