package control

import (
	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
)

// observe takes in a running job's reports and, once its workers are gone, its exit.
func (l *Loop) observe(t *task) error {
	if t.gang == nil {
		return nil
	}
	seen, err := l.Backend.Observe(t.gangID())
	if err != nil || len(seen.Reports) == 0 && seen.Exit == nil {
		return err
	}
	for _, report := range seen.Reports {
		l.learn(t, report)
	}
	if seen.Exit != nil {
		return l.settle(t, *seen.Exit)
	}
	return l.Store.Save(t.Record)
}

func (l *Loop) learn(t *task, report job.Report) {
	t.Learn(report)
	if report.Loss != nil {
		t.noteLoss(sched.Loss{Step: float64(report.Step), Value: *report.Loss})
	}
	switch g := t.gang; {
	case report.Event == job.Ready && !g.ready:
		g.ready = true
		if !g.stopping {
			t.Restart = l.Clock() - g.started
		}
	case report.Event == job.Ready, report.Event == job.Left:
		g.outOfLoop = report.Event == job.Left
		l.stale = l.stale || !g.outOfLoop
	case report.Event == job.Stopped:
		g.stoppedEarly = true
	case report.StepTime > 0 && !g.measured && !g.stopping:
		// The first measurement replaces a guess, and may be the first sign that the job can be moved.
		g.measured, l.stale = true, true
	}
}

// noteLoss keeps the whole curve in bounded room, by dropping every other point when it is full.
func (t *task) noteLoss(loss sched.Loss) {
	const most = 200
	if t.losses = append(t.losses, loss); len(t.losses) > most {
		for i := range most/2 + 1 {
			t.losses[i] = t.losses[2*i]
		}
		t.losses = t.losses[:most/2+1]
	}
}

// settle records the end of a generation.
func (l *Loop) settle(t *task, exit backend.Exit) error {
	g, event := t.gang, Event{Exit: exit}
	// The package never exits with 0 before its last step. Another script may, when told to stop.
	complete := exit.Failure == "" && !g.stoppedEarly && (g.ready || !exit.Interrupted)
	switch {
	case complete:
		t.State, event.Kind = job.Succeeded, Succeeded
	case exit.Interrupted || g.stoppedEarly:
		t.State, event.Kind = job.Queued, Stopped
		event.LostSteps, t.Step = t.Step-t.SavedStep, t.SavedStep
	default:
		t.State, t.Failure, event.Kind = job.Failed, exit.Failure, Failed
	}
	// A stop that the last decision ordered is no news to it.
	l.stale = l.stale || t.State.Ended() || !g.stopping
	t.gang, t.since, t.ran = nil, l.Clock(), t.ran+l.Clock()-g.started
	if complete && t.arrived {
		l.ended = append(l.ended, l.belief(t))
	}
	event.Job = t.status()
	l.Watcher.Event(event)
	return l.Store.Save(t.Record)
}
