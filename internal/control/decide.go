package control

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
)

// decide asks the policy what is wanted, if anything has changed since it was last asked.
func (l *Loop) decide() error {
	if due := l.revisit > 0 && l.Clock() >= l.revisit; !l.stale && !due {
		return nil
	}
	l.stale = false
	active := slices.DeleteFunc(slices.Clone(l.tasks), func(t *task) bool { return !t.active() })
	slices.SortStableFunc(active, func(a, b *task) int { return cmp.Compare(a.arrives, b.arrives) })
	state := &sched.State{Now: l.Clock(), Cluster: l.Cluster, Quotas: l.Quotas, Ended: l.ended}
	for _, t := range active {
		state.Jobs = append(state.Jobs, l.belief(t))
	}
	decision, err := sched.Decide(l.Policy, state)
	if err != nil {
		return err
	}
	l.revisit, l.ended = decision.Revisit, nil
	for i, t := range active {
		before, next := t.wanted, decision.Assignments[i]
		if first := before.Reason.Cause == ""; first || !next.Equal(before.Allocation) || !slices.EqualFunc(next.Copies, before.Copies, sched.Allocation.Equal) {
			next.Reason = withoutGuesses(next.Reason, t, active)
			t.wanted = next
			l.Watcher.Event(Event{
				Kind: Decided, Job: t.status(), Reason: next.Reason,
				From: l.shape(t, before.Allocation), To: l.shape(t, next.Allocation), Copies: len(next.Copies),
			})
		}
	}
	return nil
}

// withoutGuesses drops the times of jobs whose speed is neither modelled nor measured yet.
func withoutGuesses(reason sched.Reason, t *task, active []*task) sched.Reason {
	guessed := func(t *task) bool { return t.Spec.Model == nil && len(t.Speeds) == 0 }
	if guessed(t) {
		reason.Before, reason.After = 0, 0
	}
	if slices.ContainsFunc(active, func(rival *task) bool { return rival.Spec.Name == reason.Rival && guessed(rival) }) {
		reason.RivalLeft = 0
	}
	return reason
}

func (l *Loop) shape(t *task, a sched.Allocation) plan.Shape {
	entry, _ := t.entries.Find(l.Cluster, a)
	return entry.Shape
}
