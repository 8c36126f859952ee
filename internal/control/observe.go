package control

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
)

// observe takes in the reports of a job's gangs and, once a gang's workers are gone, its exit.
func (l *Loop) observe(t *task) error {
	if err := l.observeStandby(t); err != nil {
		return err
	}
	for _, g := range slices.Clone(t.gangs) {
		seen, err := l.Backend.Observe(g.Gang)
		if err != nil {
			return err
		}
		for _, report := range seen.Reports {
			l.learn(t, g, report)
		}
		if seen.Exit != nil {
			err = l.settle(t, g, *seen.Exit)
		} else if len(seen.Reports) > 0 {
			err = l.Store.Save(t.Record)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (l *Loop) observeStandby(t *task) error {
	s := t.standby
	if s == nil {
		return nil
	}
	seen, err := l.Backend.Observe(s.Gang)
	s.standingBy = s.standingBy || slices.ContainsFunc(seen.Reports, func(r job.Report) bool { return r.Event == job.StandingBy })
	if seen.Exit != nil {
		// If the fault is not from starting early, the ordinary start that follows will show it.
		t.standby, t.standbyFailed = nil, t.standbyFailed || !s.stopping
	}
	return err
}

func (l *Loop) learn(t *task, g *gang, report job.Report) {
	if t.Spec.Fork {
		report = l.hearCopy(t, g, report)
	}
	saved := t.SavedStep
	if t.Learn(g.Generation, report); report.Event == job.Saved && t.SavedStep > saved {
		t.losses = 0
	}
	switch report.Event {
	case job.Hello:
		l.reconsider(t)
	case job.Ready:
		l.stale = l.stale || g.outOfLoop
		if took := l.Clock() - g.started; !g.ready && !g.stopping && g.standingBy {
			t.WarmStart = took
		} else if !g.ready && !g.stopping && !g.stoodBy {
			t.Start = took
		}
		g.ready, g.outOfLoop = true, false
	case job.Left:
		// It can no longer be moved, which matters if a move was under way.
		g.outOfLoop, l.stale = true, l.stale || !g.stopping && !g.held.Equal(t.wanted.Allocation)
	case job.Stopped:
		g.stoppedEarly = true
	case job.Stepped:
		if !g.stopping {
			l.follow(t, g, report)
		}
	}
}

// reconsider replans a job that is running. Its running shapes stay on the menu, so there is always one.
func (l *Loop) reconsider(t *task) {
	if t.active() {
		_ = l.replan(t)
	}
}

// follow acts on a working gang's step report.
func (l *Loop) follow(t *task, g *gang, report job.Report) {
	if report.StepTime > 0 && !g.measured {
		// The first measurement replaces a guess.
		g.measured = true
		l.reconsider(t)
	}
	if !t.Abilities.Has(plan.Uneven) {
		return
	}
	if shares := g.balancer.Observe(report, g.largestShare(report)); shares != nil && l.Backend.Post(g.Gang, job.Order{Kind: job.Reshare, Shares: shares}) {
		l.Watcher.Event(Event{Kind: Reshared, Job: t.status(), Shares: shares})
	}
}

// largestShare is the most samples that a replica is sure to have the memory for, even if all of its peak grows with them.
func (g *gang) largestShare(report job.Report) int {
	usable := slices.MinFunc(g.entry.Hardware.Nodes, func(a, b cost.Nodes) int { return cmp.Compare(a.GPU.Memory, b.GPU.Memory) }).GPU.Usable()
	if g.entry.Shape.Recipe.MicroBatch > 0 || usable == 0 || report.Peak == 0 || len(report.Shares) == 0 {
		return math.MaxInt32
	}
	return int(min(math.MaxInt32, float64(slices.Max(report.Shares))*float64(usable/report.Peak)))
}
