package control

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
)

// decide asks the policy what is wanted, if anything has changed since it was last asked.
func (l *Loop) decide() error {
	if due := l.revisit > 0 && l.Clock() >= l.revisit; !l.stale && !due {
		return nil
	}
	l.stale = false
	active := slices.DeleteFunc(slices.Clone(l.tasks), func(t *task) bool { return !t.arrived || t.State.Ended() })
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
		if first := before.Reason.Cause == ""; first || !next.Equal(before.Allocation) {
			next.Reason = withoutGuesses(next.Reason, t, active)
			t.wanted = next
			l.Watcher.Event(Event{Kind: Decided, Job: t.status(), From: l.shape(t, before.Allocation), To: l.shape(t, next.Allocation), Reason: next.Reason})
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
	if !a.Held() {
		return plan.Shape{}
	}
	return t.entries.Find(l.Cluster, a).Shape
}

// apply stops the gangs that are not wanted, and starts those whose GPUs are really free.
func (l *Loop) apply() error {
	ledger := sched.NewLedger(l.Cluster)
	for _, t := range l.tasks {
		if g := t.gang; g != nil {
			ledger.Take(g.held)
			if !g.stopping && !g.held.Equal(t.wanted.Allocation) {
				l.stop(t, t.grace())
			}
		}
	}
	for _, t := range l.tasks {
		if t.State == job.Queued && t.wanted.Held() && ledger.Fits(t.wanted.Allocation) {
			ledger.Take(t.wanted.Allocation)
			if err := l.start(t); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Loop) start(t *task) error {
	entry := t.entries.Find(l.Cluster, t.wanted.Allocation)
	t.State, t.History = job.Running, append(t.History, job.Generation{Shape: entry.Shape, Reason: t.wanted.Reason})
	if err := l.Store.Save(t.Record); err != nil {
		return err
	}
	t.since = l.Clock()
	t.gang = &gang{held: t.wanted.Allocation, started: t.since}
	if err := l.Backend.Start(backend.Launch{Gang: t.gangID(), Spec: t.Spec, Entry: entry, Shares: t.wanted.Shares}); err != nil {
		return l.settle(t, backend.Exit{Failure: "it could not be started: " + err.Error()})
	}
	return nil
}
