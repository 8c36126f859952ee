package control

import (
	"fmt"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// steadyRun is how long a script that reports no saves must run for its earlier losses of workers to be forgotten.
const steadyRun units.Seconds = 3600

const passesCannotBeCut = ", as its passes cannot be cut without changing what it learns; to accept that, set a smaller micro_batch"

// getsPast reports whether the job should start again after this failure. If not, it may add why to the failure.
func (l *Loop) getsPast(t *task, g *gang, exit *backend.Exit) bool {
	switch exit.Cause {
	case job.Lost:
		return l.spendRetry(t, g, exit)
	case job.OutOfMemory:
		return l.findLeanerPlan(t, g, exit)
	case job.OutOfHostMemory:
		return l.spareHostMemory(t, g, exit)
	case job.WrongPlan:
		return l.findOtherPlan(t, g, exit)
	}
	return false
}

// review amends a judgement for what the job's other starts have shown, and for the failures that no start gets past.
func (l *Loop) review(t *task, g *gang, event *Event) {
	exit := &event.Exit
	// The package saves before it gives up a plan that alters the result, even for a job that may not be stopped.
	gaveUpPlan := exit.Cause == job.WrongPlan && g.Ready && t.Abilities.Alters(g.Shape)
	// Another try in a new shape would only hang or run short again.
	futile := event.Kind == Retrying && (g.wasHung() || exit.Cause == job.OutOfHostMemory && g.GPU != cluster.CPU && !g.Recipe.Offload)
	switch {
	case exit.Cause == job.NotANumber || exit.Cause == job.NoCheckpoint:
		event.Kind = Ended // even if it was being stopped
	case futile:
		l.goBack(t, g, event)
	case event.Kind != Ended || exit.Failure == "" || exit.Evicted != "":
	case t.seemsPlain(g):
		exit.Failure += "; " + plainScriptFix(t, g)
	case gaveUpPlan && !t.Resumable():
		if l.getsPast(t, g, exit) {
			event.Kind = Retrying
		}
	default:
		l.goBack(t, g, event)
	}
}

func (l *Loop) spendRetry(t *task, g *gang, exit *backend.Exit) bool {
	ran := l.Clock() - g.Started
	if g.wasHung() {
		ran -= t.Pause
	}
	if ran > steadyRun {
		t.Setbacks = 0
	}
	t.Setbacks++
	if t.Setbacks > t.Spec.Retries && t.Spec.Retries > 0 {
		exit.Failure += fmt.Sprintf(", after %s with no new checkpoint", units.Plural(t.Spec.Retries, "restart"))
	}
	return t.Setbacks <= t.Spec.Retries
}

func (l *Loop) findLeanerPlan(t *task, g *gang, exit *backend.Exit) bool {
	t.TooBig = append(t.TooBig, g.Shape)
	if l.offersOther(t, g) {
		return true
	}
	exit.Failure += ", and no leaner plan is left"
	if t.Abilities.FixesPasses() {
		exit.Failure += passesCannotBeCut
	}
	return false
}

// spareHostMemory cuts no passes on a GPU, whose own memory was not short.
func (l *Loop) spareHostMemory(t *task, g *gang, exit *backend.Exit) bool {
	if g.GPU == cluster.CPU {
		return l.findLeanerPlan(t, g, exit)
	}
	if g.Recipe.Offload {
		t.HostTooSmall = true
		if l.offersOther(t, g) {
			l.announceLimits(t)
			return true
		}
		t.HostTooSmall = false
	}
	return l.spendRetry(t, g, exit) // another job may have taken the memory
}

func (l *Loop) findOtherPlan(t *task, g *gang, exit *backend.Exit) bool {
	defer l.announceLimits(t)
	features := g.Recipe.Features()
	if t.UsesPackage() {
		// Its next hello may claim them again, if it found out only by trying.
		lacking := slices.DeleteFunc(slices.Clone(features), t.Abilities.Has)
		t.refuse(lacking...)
	}
	if t.Abilities.Alters(g.Shape) {
		return l.keepWithinLimits(t, g, exit)
	}
	// What the script said of itself may already rule the plan out.
	if l.offersOther(t, g) {
		return true
	}
	if len(features) == 0 {
		return false
	}
	t.refuse(features[0])
	return l.offersOther(t, g)
}

// keepWithinLimits follows a plan that would have changed what the script learns, which is the fault of none of its features.
func (l *Loop) keepWithinLimits(t *task, g *gang, exit *backend.Exit) bool {
	exit.Failure = "its plan would change what it learns"
	if l.offersOther(t, g) {
		exit.LogTail = "" // the limit says it better
		return true
	}
	exit.Failure += ", and no other plan is left"
	if g.Recipe.MicroBatch > 0 && t.Abilities.FixesPasses() {
		exit.Failure += passesCannotBeCut
	}
	return false
}

func (t *task) refuse(features ...plan.Feature) {
	for _, f := range features {
		if !slices.Contains(t.Refused, f) {
			t.Refused = append(t.Refused, f)
		}
	}
}

// offersOther replans, and reports whether the job has a menu without the gang's shape.
func (l *Loop) offersOther(t *task, g *gang) bool {
	if t.leftover { // it is planned when it is submitted again
		return true
	}
	l.stopLikeCopies(t, g)
	if l.replan(t) != nil {
		return false
	}
	_, still := t.menu.find(l.cluster, g.held)
	return !still
}

// stopLikeCopies stops a forked job's copies that run as a failed one did, since they would keep that way on the menu.
func (l *Loop) stopLikeCopies(t *task, g *gang) {
	for _, other := range t.working() {
		if t.Spec.Fork && other.Shape == g.Shape {
			l.stop(t, other, t.Grace(), sched.Reason{})
		}
	}
}
