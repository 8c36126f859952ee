package control

import (
	"fmt"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// stopIfStalled stops a gang that should be making progress and is not. wrote is when it last added to its log, or 0 if that is not known.
func (l *Loop) stopIfStalled(t *task, g *gang, wrote units.Seconds) {
	now := l.Clock()
	idleCopy := t.Spec.Fork && g.Ready && g.Doing == ""
	switch {
	case idleCopy || g.OutOfLoop:
		g.stepped = now
	case t.UsesPackage():
	case t.Spec.StallAfter == 0 || wrote == 0:
		g.stepped = now
	default: // a command that reports no steps shows its progress by printing
		g.stepped = min(now, max(g.stepped, wrote, g.Started+assumedStart))
	}
	// A job that cannot resume loses all its work by a stop, so only its own limit applies.
	if g.Stop != nil || !t.Resumable() && t.Spec.StallAfter == 0 || now-g.stepped <= t.stallLimit(g, now-wrote) {
		return
	}
	l.OnEvent(Event{Kind: Stalled, Job: t.Record, Wait: now - g.stepped})
	l.progress(t, g)
	l.stop(t, g, t.Grace(), sched.Reason{Cause: job.Stalled})
	l.stale = true
}

// stallLimit is how long a gang may go without progress. quiet is the time since it last printed.
func (t *task) stallLimit(g *gang, quiet units.Seconds) units.Seconds {
	if limit := t.Spec.StallAfter; limit > 0 {
		if t.UsesPackage() && !g.Ready {
			limit += 3 * max(t.Start, assumedStart)
		}
		return limit
	}
	// An evaluation makes no steps either. One that prints gets longer, and each false alarm doubles the time.
	const least, times, whilePrinting = 3600, 3, 8
	limit := max(least, times*(t.Measured(g.Shape).Step+t.Save+t.Start), 2*t.Pause)
	if quiet < limit {
		limit *= whilePrinting
	}
	return limit
}

// describeStall is the failure of a gang that stopIfStalled has stopped.
func (t *task) describeStall() string {
	switch {
	case !t.UsesPackage():
		return fmt.Sprintf("it printed nothing for %s, which is its stall_after; raise that if it was still at work", t.Spec.StallAfter)
	case !t.Resumable():
		return fmt.Sprintf("it made no step for %s, which is its stall_after; raise that if it was still at work", t.Spec.StallAfter)
	}
	return "it stopped making steps"
}

// progress notes the end of a stretch without steps.
func (l *Loop) progress(t *task, g *gang) {
	t.Pause, g.stepped = max(t.Pause, l.Clock()-g.stepped), l.Clock()
}
