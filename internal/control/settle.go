package control

import (
	"fmt"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

// steadyRun is how long a script that reports no saves must run for its earlier losses of workers to be forgotten.
const steadyRun units.Seconds = 3600

// settle records the end of a generation.
func (l *Loop) settle(t *task, g *gang, exit backend.Exit) error {
	t.gangs = slices.DeleteFunc(t.gangs, func(other *gang) bool { return other == g })
	t.Live = slices.DeleteFunc(t.Live, func(generation int) bool { return generation == g.Generation })
	if g.stoppedEarly && g.stopping && g.entry.Shape.GPUs > 0 {
		// The step that was under way was not lost.
		t.Stop = max(t.Save, l.Clock()-g.stopAsked-t.Measured(g.entry.Shape).Step)
	}
	if t.outcome == nil {
		switch event := l.judge(t, g, exit); event.Kind {
		case Succeeded, Failed:
			t.outcome, l.stale = &event, true
			l.stopAll(t, t.Grace())
		default:
			event.LostSteps = t.rollBack(g)
			event.Job = t.status()
			l.Watcher.Event(event)
		}
	}
	if len(t.gangs) == 0 {
		t.State, t.since, t.ran = job.Queued, l.Clock(), t.ran+l.Clock()-t.since
		if t.outcome != nil {
			l.conclude(t, *t.outcome)
		}
	}
	return l.Store.Save(t.Record)
}

func (l *Loop) conclude(t *task, outcome Event) {
	if outcome.Kind == Failed {
		t.State, t.Failure = job.Failed, outcome.Exit.Failure
	} else if t.State = job.Succeeded; t.arrived {
		l.ended = append(l.ended, l.belief(t))
	}
	outcome.Job = t.status()
	l.Watcher.Event(outcome)
}

// rollBack forgets the steps that ended with a gang, and returns how many they were.
func (t *task) rollBack(g *gang) int {
	lost := t.Step - t.SavedStep
	if t.Spec.Fork {
		lost = g.unsaved
	}
	t.Step -= lost
	return lost
}

// judge says what a gang's exit means for its job, and learns from a failure that another start can get past.
func (l *Loop) judge(t *task, g *gang, exit backend.Exit) Event {
	event := Event{Kind: Failed, Exit: exit, From: g.entry.Shape}
	// The package leaves its loop before it exits. Another script may exit with 0 when told to stop.
	clean := exit.Failure == "" && !g.stoppedEarly
	switch {
	case clean && (g.outOfLoop || !g.ready && !exit.Interrupted):
		event.Kind = Succeeded
		return event
	case exit.Interrupted || g.stoppedEarly:
		// A stop that the last decision ordered is no news to it.
		event.Kind, l.stale = Stopped, l.stale || !g.stopping
		return event
	case clean:
		event.Exit.Failure, event.Exit.Cause = "its workers vanished in mid-training", job.Lost
	}
	if t.Resumable() && l.getsPast(t, g, &event.Exit) {
		event.Kind = Retrying
	}
	return event
}

// getsPast reports whether the job should start again after this failure. If not, it may add why to the failure.
func (l *Loop) getsPast(t *task, g *gang, exit *backend.Exit) bool {
	shape := t.History[g.Generation-1].Shape
	switch exit.Cause {
	case job.Lost:
		if l.Clock()-g.started > steadyRun {
			t.losses = 0
		}
		if t.losses++; t.losses > t.Spec.Retries && t.Spec.Retries > 0 {
			exit.Failure += fmt.Sprintf(", after %s with no new checkpoint", units.Plural(t.Spec.Retries, "restart"))
		}
		return t.losses <= t.Spec.Retries
	case job.OutOfMemory:
		t.TooBig = append(t.TooBig, shape)
		if l.offersOther(t, g) {
			return true
		}
		exit.Failure += ", and no leaner plan is left"
	case job.WrongPlan:
		// What the script said of itself may already rule the plan out.
		if l.offersOther(t, g) {
			return true
		}
		if features := shape.Recipe.Features(); len(features) > 0 {
			t.Refused = append(t.Refused, features[0])
			return l.offersOther(t, g)
		}
	}
	return false
}

// offersOther replans, and reports whether the job has a menu without the gang's shape.
func (l *Loop) offersOther(t *task, g *gang) bool {
	if !t.arrived { // it is left from a killed run, and is planned when it is submitted again
		return true
	}
	if l.replan(t) != nil {
		return false
	}
	sameShape := func(other *gang) bool { return other.entry.Shape == g.entry.Shape }
	_, still := t.entries.Find(l.Cluster, g.held)
	return !still || slices.ContainsFunc(t.gangs, sameShape)
}
