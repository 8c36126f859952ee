package control

import (
	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

// judge says what a gang's exit means for its job, and learns from a failure that another start can get past.
func (l *Loop) judge(t *task, g *gang, exit backend.Exit) Event {
	event := Event{Kind: Ended, Job: t.Record, Exit: exit, From: g.Shape}
	// The package leaves its loop before it exits. Another script may exit with 0 when told to stop.
	clean := exit.Failure == "" && !g.StoppedEarly
	switch {
	case clean && (g.OutOfLoop || !g.Ready && !exit.Interrupted):
		return event
	case exit.Cause == job.OwnWorkers: // whatever those workers reported, another start would be the same
		return event
	case exit.Evicted != "":
		return l.judgeEviction(t, g, event)
	case g.Stop != nil && g.Stop.Reason.Cause == job.Stalled && (!g.StoppedEarly || !t.Resumable()):
		event.Exit.Failure, event.Exit.Cause = t.describeStall(), job.Lost
	case exit.Interrupted && g.Stop == nil && !g.StoppedEarly && !g.adopted:
		// The job may be doing this to itself, as by signalling its parent, so it does not start again for ever.
		event.Exit.Failure, event.Exit.Cause = "a signal from outside Motley stopped it", job.Lost
		if l.getsPast(t, g, &event.Exit) {
			event.Kind = Stopped
		}
		return event
	case exit.Interrupted || g.StoppedEarly:
		event.Kind = Stopped
		return event
	case clean:
		event.Exit.Failure, event.Exit.Cause = "its workers vanished in mid-training", job.Lost
	}
	// A plan that was refused before training began has cost nothing, even to a job that cannot resume.
	if (t.Resumable() || event.Exit.Cause == job.WrongPlan && !g.Ready) && l.getsPast(t, g, &event.Exit) {
		event.Kind = Retrying
	}
	return event
}

// judgeEviction starts a job again, at no cost to its retries unless it may never get to its end that way.
func (l *Loop) judgeEviction(t *task, g *gang, event Event) Event {
	exit := &event.Exit
	event.Reason.Cause = exit.Evicted
	switch {
	case exit.Evicted == job.Revoked:
		t.Held, t.Revoked = true, true
	case exit.Evicted == job.TimeLimit && !t.Resumable() && exit.HadAllTime:
		exit.Failure = "it cannot resume, and did not finish within the time limit"
		return event
	case exit.Evicted == job.TimeLimit && (!t.Resumable() || t.UsesPackage() && !g.StoppedEarly):
		exit.Failure, exit.Cause = "it reached the time limit without saving", job.Lost
		if !l.getsPast(t, g, exit) {
			return event
		}
	}
	event.Kind, exit.LogTail = Stopped, ""
	return event
}
