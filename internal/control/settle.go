package control

import (
	"cmp"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

// settle records the end of a generation.
func (l *Loop) settle(t *task, g *gang, exit backend.Exit) {
	at, generation := max(g.Started, min(l.Clock(), cmp.Or(exit.At, l.Clock()))), &t.History[g.Generation-1]
	t.dropGang(g)
	t.LeftFiles = t.LeftFiles || exit.LeftFiles
	generation.Ended, t.refusals, t.refusedGPUs, t.askAfter = at, 0, 0, 0
	if g.Stop != nil {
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
	l.stale = l.stale || g.Stop == nil
	if t.Fate != "" {
		return
	}
	if !t.hasWorkers() {
		t.ExpireStandbyFailures()
	}
	if len(t.FailedResizes) > 0 { // what it avoids depends on what runs
		l.reconsider(t)
	}
	event := l.judge(t, g, exit)
	t.noteTrial(g, at-g.Started, event.Kind == Stopped)
	l.review(t, g, &event)
	switch {
	case event.Kind != Stopped:
		generation.Failure = event.Exit.Failure
	case exit.Evicted != "":
		generation.StoppedFor = event.Reason
	case g.Stop == nil:
		generation.StoppedFor.Cause = job.Signalled
	}
	// Any other cause is known to lie with the job.
	nodeMayBeAtFault := event.Exit.Cause == "" || event.Exit.Cause == job.Lost
	if generation.Failure != "" && exit.Evicted == "" && nodeMayBeAtFault {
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
		if t.seemsPlain(g) {
			l.warn(t, job.Warning{Cause: job.PlanIgnored, Generation: g.Generation})
		}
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
	t.State, t.changed, l.stale = t.Fate, true, true
	if t.Fate == job.Cancelled {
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
