package control

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// observe takes in the reports of a job's gangs and, once a gang's workers are gone, its exit.
func (l *Loop) observe(t *task) (err error) {
	pending := ""
	for _, g := range t.all() {
		if g.absent {
			continue
		}
		seen, failed := l.Backend.Observe(g.id, g.Heard)
		err = cmp.Or(err, failed)
		if failed != nil {
			continue
		}
		g.absent, g.present = seen.Absent, !seen.Absent
		if g.absent {
			g.Heard = (job.Heard{})
			if g.launched && (g.Stop == nil || g == t.standby) {
				l.refuse(t, g, seen)
			}
			continue
		}
		g.Cursor = seen.Cursor
		for _, report := range seen.Reports {
			l.hear(t, g, report)
		}
		switch {
		case seen.Exit != nil && g == t.standby:
			l.settleStandby(t, g, *seen.Exit)
		case seen.Exit != nil:
			l.settle(t, g, *seen.Exit)
		case seen.Waiting != "":
			g.stepped = l.Clock()
			if len(t.gangs) == 1 && g != t.standby {
				pending, g.Started, t.Since = seen.Waiting, l.Clock(), l.Clock() // waiting is not running
			}
		case g == t.standby:
			l.stopIfStartHangs(t, g)
		default:
			l.stopIfStartHangs(t, g)
			l.stopIfPlain(t, g)
			l.stopIfStalled(t, g, seen.Wrote)
		}
	}
	if pending != t.Pending {
		t.Pending, t.changed, l.stale = pending, true, true
	}
	l.obey(t)
	return err
}

// hear takes in a report, however it came.
func (l *Loop) hear(t *task, g *gang, report job.Report) {
	t.changed = true
	g.NoteCrash(report, g.GPUs)
	if warning, ok := t.WarningIn(g.Gang, report); ok {
		l.warn(t, warning)
	}
	switch {
	case report.Event == job.Imported:
		g.Imported = true
		return
	case report.Event == job.Hello:
		l.hearHello(t, g, report)
		return
	case g == t.standby:
		g.StandingBy = g.StandingBy || report.Event == job.StandingBy
		return
	}
	if report.Event != job.Stepped || report.Step != t.Step {
		l.progress(t, g)
	}
	if t.standby != nil { // its start takes processor time from these steps
		report.StepTime, report.Busy = 0, nil
	}
	if t.Spec.Fork {
		report = l.hearCopy(t, g, report)
	}
	saved := t.SavedStep
	t.Learn(g.Generation, report)
	if report.Event == job.Saved && t.SavedStep > saved {
		t.Setbacks = 0
	}
	switch report.Event {
	case job.Ready:
		l.stale = l.stale || g.OutOfLoop
		if timed, took := !g.Ready && g.Stop == nil && !g.adopted, l.Clock()-g.Started; timed && g.StandingBy {
			t.WarmStart = took
		} else if timed && !g.StoodBy {
			t.Start = took
		}
		g.Ready, g.OutOfLoop = true, false
		t.noteColdStart(g)
	case job.Left:
		// It can no longer be moved, which matters if a move was under way.
		g.OutOfLoop, l.stale = true, l.stale || g.Stop == nil && !g.held.Equal(t.wanted.Allocation)
	case job.Stopped:
		g.StoppedEarly = true
	case job.Stepped:
		l.clearStrikes(g.Gang)
		l.sample(t, g, report)
		if g.Stop == nil {
			l.follow(t, g, report)
		}
	}
}

// warn tells of a warning once in each generation, however often it is repeated.
func (l *Loop) warn(t *task, warning job.Warning) {
	warning.At = l.Clock()
	if t.Warn(warning) {
		l.OnEvent(Event{Kind: Warned, Job: t.Record, Warning: warning})
	}
}

// sample keeps a report now and then. The gaps grow with the job's age, so a year leaves under 2,000.
func (l *Loop) sample(t *task, g *gang, report job.Report) {
	const perAge = 128
	if now := l.Clock(); now-t.sampled >= max(0.9, (t.Ran+now-t.Since)/perAge) {
		t.Samples = append(t.Samples, job.Sample{Time: now, Generation: g.Generation, Step: report.Step, StepTime: report.StepTime, Loss: report.Loss})
		t.sampled = now
	}
}

// reconsider replans a job. If only a gang that is stopping could run, its exit will show that.
func (l *Loop) reconsider(t *task) {
	if t.Fate == "" && !t.leftover && t.unfit == nil {
		_ = l.replan(t)
	}
}

// follow acts on a working gang's step report.
func (l *Loop) follow(t *task, g *gang, report job.Report) {
	if report.StepTime > 0 && !g.Timed {
		// The first measurement replaces a guess.
		g.Timed = true
		if t.Spec.Model == nil && len(t.Speeds) == 1 && t.Speeds[0].Reports == 1 && g.entry.Step > 0 {
			l.pace.learn(report.StepTime, g.entry.Step)
			l.planner.setPace(l.pace.applied)
		}
		l.reconsider(t)
	}
	if !t.Abilities.Has(plan.Uneven) || len(g.entry.Hardware.Nodes) == 0 || len(g.Outbox) > 0 {
		return
	}
	if shares := g.balancer.Observe(report, g.largestShare(report)); shares != nil {
		g.Give(job.Order{Kind: job.Reshare, Shares: shares})
		l.OnEvent(Event{Kind: Reshared, Job: t.Record, Shares: shares})
	}
}

// largestShare is the most samples that a replica is sure to have the memory for, even if all of its peak grows with them.
func (g *gang) largestShare(report job.Report) int {
	usable := slices.MinFunc(g.entry.Hardware.Nodes, func(a, b cost.Nodes) int { return cmp.Compare(a.GPU.Memory, b.GPU.Memory) }).GPU.Usable()
	if g.Recipe.MicroBatch > 0 || usable == 0 || report.Peak == 0 || len(report.Shares) == 0 {
		return math.MaxInt32
	}
	return int(min(math.MaxInt32, float64(slices.Max(report.Shares))*float64(usable/report.Peak)))
}
