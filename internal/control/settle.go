package control

import (
	"cmp"
	"fmt"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// steadyRun is how long a script that reports no saves must run for its earlier losses of workers to be forgotten.
const steadyRun units.Seconds = 3600

// settle records the end of a generation.
func (l *Loop) settle(t *task, g *gang, exit backend.Exit) {
	at, generation := max(g.Started, min(l.Clock(), cmp.Or(exit.At, l.Clock()))), &t.History[g.Generation-1]
	t.dropGang(g)
	if generation.Ended, t.refusals, t.refusedGPUs, t.askAfter = at, 0, 0, 0; g.Stop != nil {
		generation.StoppedFor = g.Stop.Reason
	}
	if g.StoppedEarly && g.Stop != nil && g.Stop.Reason.Cause != job.Stalled && !g.adopted {
		// The step that was under way was not lost.
		t.Stop = max(t.Save, at-g.Stop.Asked-t.Measured(g.Shape).Step)
	}
	if len(t.gangs) == 0 {
		t.Since, t.Ran = at, t.Ran+max(0, at-t.Since)
	}
	// A stop that the last decision ordered is no news to it.
	if l.stale = l.stale || g.Stop == nil; t.Fate != "" {
		return
	}
	event := l.judge(t, g, exit)
	switch {
	case event.Kind != Stopped:
		generation.Failure = event.Exit.Failure
	case exit.Evicted != "":
		generation.StoppedFor = event.Reason
	case g.Stop == nil:
		generation.StoppedFor.Cause = job.Signalled
	}
	if cause := event.Exit.Cause; generation.Failure != "" && exit.Evicted == "" && cause != job.OutOfMemory && cause != job.WrongPlan {
		l.addStrike(t, g, generation.Failure)
	}
	switch {
	case event.Kind != Ended:
		event.LostSteps = t.rollBack(g)
		l.OnEvent(event)
	case event.Exit.Failure != "":
		l.sealFate(t, job.Failed, event.Exit)
	default:
		l.clearStrikes(g.Gang)
		l.sealFate(t, job.Succeeded, event.Exit)
	}
}

// sealFate records how a job ends, and stops whatever is left of it.
func (l *Loop) sealFate(t *task, fate job.State, exit backend.Exit) {
	t.Fate, t.Failure, t.exit, t.changed = fate, exit.Failure, exit, true
	if fate == job.Succeeded || exit.Status != 0 {
		t.ExitCode = &exit.Status
	}
	l.obey(t)
	l.enlist(t, l.Clock())
}

// conclude ends a job once its fate is settled and its workers are gone.
func (l *Loop) conclude(t *task) {
	if t.Fate == "" || t.hasWorkers() || t.State.Ended() {
		return
	}
	if t.State, t.changed, l.stale = t.Fate, true, true; t.Fate == job.Cancelled {
		t.Since = l.Clock()
	}
	if t.Fate == job.Succeeded && t.menu != nil && !t.leftover {
		l.ended = append(l.ended, l.belief(t, l.Clock()))
	}
	l.OnEvent(Event{Kind: Ended, Job: t.Record, Exit: t.exit})
}

// rollBack forgets the steps that ended with a gang, and returns how many they were.
func (t *task) rollBack(g *gang) int {
	lost := t.Step - t.SavedStep
	if t.Spec.Fork {
		lost = g.Unsaved
	}
	t.Step -= lost
	return lost
}

// getsPast reports whether the job should start again after this failure. If not, it may add why to the failure.
func (l *Loop) getsPast(t *task, g *gang, exit *backend.Exit) bool {
	shape := g.Shape
	switch exit.Cause {
	case job.Lost:
		if l.Clock()-g.Started > steadyRun {
			t.Setbacks = 0
		}
		if t.Setbacks++; t.Setbacks > t.Spec.Retries && t.Spec.Retries > 0 {
			exit.Failure += fmt.Sprintf(", after %s with no new checkpoint", units.Plural(t.Spec.Retries, "restart"))
		}
		return t.Setbacks <= t.Spec.Retries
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
	if t.leftover { // it is planned when it is submitted again
		return true
	}
	// Copies that run the same way would keep that way on the menu.
	for _, other := range t.working() {
		if other.Shape == g.Shape {
			l.stop(t, other, t.Grace(), sched.Reason{})
		}
	}
	if l.replan(t) != nil {
		return false
	}
	_, still := t.menu.find(l.cluster, g.held)
	return !still
}
