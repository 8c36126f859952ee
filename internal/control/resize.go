package control

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// A resize that fails leaves the job in the shape that worked. Healthy workers are stopped for a cold start only
// where there is a sign that the new ones failed because the old ones were there.

// trialLength is how long after a resize a failure is put down to the new shape.
const trialLength units.Seconds = 600

// clashWords are what errors say of a port or a lock that another process holds.
var clashWords = regexp.MustCompile(`(?i)already in use|EADDRINUSE|already running|BlockingIOError|\b(file)?lock(ed|file)?\b`)

// clashed reports whether workers that stood by seem to have failed over something that the running ones hold.
func clashed(g *gang, exit backend.Exit) bool {
	// Earlier lines of a traceback quote code, which may name any lock.
	const errorLines = 2
	lines := strings.Split(strings.TrimSpace(exit.LogTail), "\n")
	switch {
	case g.wasHung():
		return !g.Greeted // a wait for a lock comes before the script hands over its model
	case exit.Cause == job.OutOfMemory || exit.Cause == job.OutOfHostMemory:
		return true
	}
	return slices.ContainsFunc(lines[max(0, len(lines)-errorLines):], clashWords.MatchString)
}

func (g *gang) wasHung() bool { return g.Stop != nil && g.Stop.Reason.Cause == job.Stalled }

// stopIfStartHangs stops new workers that take far longer to start than the job's have before.
func (l *Loop) stopIfStartHangs(t *task, g *gang) {
	const least, times, timesWhenCold = 60, 3, 10
	patience, waited := least+times*t.Start, l.watchedFor(g)
	hung := !g.StandingBy && waited > patience
	if g != t.standby {
		hung = t.UsesPackage() && !g.Greeted && t.wasResized(g) && waited > timesWhenCold*patience
	}
	if hung && g.Stop == nil {
		l.stop(t, g, 0, sched.Reason{Cause: job.Stalled})
		l.stale = true
	}
}

// settleStandby records the end of workers that were never released.
func (l *Loop) settleStandby(t *task, g *gang, exit backend.Exit) {
	t.setGangs(t.gangs, nil)
	switch {
	case g.wasHung():
		exit.Failure = "they hung while starting"
	case g.Stop != nil || exit.Evicted != "" || t.Fate != "":
		return
	case exit.Cause == job.WrongPlan && l.findOtherPlan(t, g, &exit):
		return
	}
	exit.Failure = cmp.Or(exit.Failure, "they exited before training")
	clash := clashed(g, exit)
	t.StartsCold = t.StartsCold || clash
	l.failStandby(t, g, exit, !clash)
}

// failStandby leaves a job on the workers that it has.
func (l *Loop) failStandby(t *task, g *gang, exit backend.Exit, blameShape bool) {
	failure := t.NoteFailedResize(job.FailedResize{To: g.Shape, At: l.Clock(), Failure: exit.Failure, LogTail: exit.LogTail}, blameShape)
	t.wantWhatIsHeld()
	l.reconsider(t)
	event := Event{Kind: ResizeFailed, Job: t.Record, To: g.Shape, Exit: exit, Wait: failure.Until - failure.At}
	if working := t.working(); len(working) > 0 {
		event.From = working[0].Shape
	}
	l.OnEvent(event)
}

// noteColdStart learns that a script cannot start beside itself, if it trains in a shape that failed that way.
func (t *task) noteColdStart(g *gang) {
	failedBeside := func(f job.FailedResize) bool { return f.StoodBy() && f.To == g.Shape }
	if !g.StoodBy && t.wasResized(g) && slices.ContainsFunc(t.FailedResizes, failedBeside) {
		t.StartsCold = true
	}
}

func (t *task) wasResized(g *gang) bool { return t.Worked != nil && *t.Worked != g.Shape }

// noteTrial takes a gang's shape to have worked if the job got on in it, for long or until it was stopped.
func (t *task) noteTrial(g *gang, ran units.Seconds, stopped bool) {
	// A plain script shows that it works only by staying alive.
	const leastPlainRun = 60
	first, gotOn := t.Worked == nil, t.SavedStep > g.FromStep
	if !t.UsesPackage() {
		gotOn = first || ran >= leastPlainRun
	}
	if gotOn && (first || stopped || ran >= trialLength) {
		t.NoteWorked(g.Shape)
	}
}

// goBack meets a failure that follows a resize by returning to the shape that worked, if there is one.
// If the fault is the script's own, it will fail there too.
func (l *Loop) goBack(t *task, g *gang, event *Event) {
	if !t.Resumable() || !t.wasResized(g) || !l.offersWorked(t) {
		return
	}
	failure := t.NoteFailedResize(job.FailedResize{To: g.Shape, At: l.Clock(), Failure: event.Exit.Failure, Generation: g.Generation}, true)
	t.Setbacks = 0
	l.stopLikeCopies(t, g)
	t.wantWhatIsHeld()
	l.reconsider(t)
	event.Kind, event.From, event.To, event.Wait = WentBack, *t.Worked, g.Shape, failure.Until-failure.At
}

// offersWorked reports whether the cluster and the script still allow the shape that worked.
func (l *Loop) offersWorked(t *task) bool {
	m, err := l.planner.menu(t.Spec, t.Experience)
	return err == nil && slices.ContainsFunc(m.entries, func(e plan.Entry) bool { return e.Shape == *t.Worked })
}

// avoiding returns the menu less the shapes that a job's failed resizes keep it from, unless that is all of them.
func (m *menu) avoiding(r *job.Record) *menu {
	if len(r.FailedResizes) == 0 {
		return m
	}
	entries := slices.DeleteFunc(slices.Clone(m.entries), func(e plan.Entry) bool { return r.Avoids(e.Shape) })
	if len(entries) == 0 {
		return m
	}
	return newMenu(entries, r.Speeds)
}
