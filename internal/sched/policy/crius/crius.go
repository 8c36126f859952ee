// Package crius admits each job by scaling and retyping a few running ones, and spends idle GPUs on
// the upgrades that add most throughput (Xue et al., arXiv 2403.16125, later named Arena).
package crius

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
)

const (
	// The search depth is less on a crowded cluster, where each step costs more.
	searchDepth, crowdedDepth = 3, 2
	crowd                     = 150
	mostUpgrades              = 10
)

// Policy is Crius, or its deadline variant under that objective.
type Policy struct {
	deadlines bool
	// opportunistic has the IDs of the jobs that started while an earlier one was waiting.
	opportunistic map[int]bool
}

// New returns the policy.
func New(settings sched.Settings) *Policy {
	return &Policy{deadlines: settings.Objective == sched.Deadlines}
}

// Propose fits the waiting jobs in order, and then upgrades.
func (p *Policy) Propose(state *sched.State) sched.Decision {
	draft := paper.NewDraft(state, 0)
	pl := p.newPlan(draft)
	depth := searchDepth
	if pl.running() > crowd {
		depth = crowdedDepth
	}
	pl.admit(depth)
	for range mostUpgrades {
		if !pl.upgrade() {
			break
		}
	}
	draft.ArrangeSizes(pl.Sizes)
	for _, m := range pl.members {
		draft.Backfill(m.index, m.fallbacks)
	}
	p.tag(draft, pl)
	return draft.Decision(sched.BestValue)
}

func (p *Policy) newPlan(draft *paper.Draft) *plan {
	pl := &plan{Budget: draft.Budget()}
	var late []*member
	templateOf := paper.OncePerShape(func(job *sched.Job) member {
		return member{
			cells: cellsOf(job, pl.Budget), asked: job.RequestedStep(draft.Cluster),
			homeGPUs: job.Request.GPUs, homeType: draft.Cluster.TypeNamed(job.Request.Type),
		}
	})
	for _, i := range draft.Movable {
		m := new(templateOf(&draft.Jobs[i]))
		m.Job, m.index = &draft.Jobs[i], i
		m.opportunistic = p.opportunistic[m.ID]
		if p.deadlines && m.Deadline > 0 {
			m.keepToDeadline(draft.State, pl.Budget)
		}
		for _, c := range m.cells {
			if paper.RunsAt(draft.Cluster, m.Job, c) {
				pl.move(m, c)
			}
		}
		if m.late {
			m.opportunistic = true
			late = append(late, m)
		} else {
			pl.members = append(pl.members, m)
		}
	}
	pl.members = slices.Concat(pl.members, late)
	return pl
}

// tag notes which jobs run ahead of an earlier one that waits.
func (p *Policy) tag(draft *paper.Draft, pl *plan) {
	tags := map[int]bool{}
	var passed *sched.Job
	for _, m := range pl.members {
		switch {
		case !draft.Holding(m.index).Held():
			passed = cmp.Or(passed, m.Job)
		case passed != nil && (m.opportunistic || !m.Current.Held()):
			tags[m.ID] = true
			draft.Explain(m.index, sched.Reason{Cause: sched.Backfilled}.Against(passed))
		case p.deadlines && m.Deadline > 0 && !m.late:
			draft.Explain(m.index, sched.Reason{Cause: sched.OnTime})
		}
	}
	p.opportunistic = tags
}
