package control

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	notStarted     = "it could not be started: "
	longestBackOff = 600
	// ceilingLife is long, since trying for more again costs a running job a restart.
	ceilingLife = 3600
)

// refuse takes back a gang whose launch was refused.
func (l *Loop) refuse(t *task, g *gang, seen backend.Observation) {
	early, why := g == t.standby, cmp.Or(seen.Refusal, "it ended before any worker began")
	l.withdraw(t, g)
	if early {
		if g.Stop == nil {
			l.failStandby(t, g, backend.Exit{Failure: notStarted + why}, false)
		}
		return
	}
	if !seen.NotForNodes {
		l.addStrike(t, g, notStarted+why)
	}
	// A first refusal may be only because the quota still counts the job's last gang.
	if seen.OverQuota && t.refusals > 0 {
		l.setCeiling(t, halved(t.menu.believed.Options, 0, g.GPUs))
	}
	l.setAside(t, why)
}

// backOff is ever longer after each refusal.
func (t *task) backOff() units.Seconds {
	return units.Seconds(min(longestBackOff, math.Exp2(float64(t.refusals-1))))
}

// setAside lets others have the GPUs of a job whose launch was refused.
func (l *Loop) setAside(t *task, why string) {
	t.refusals, t.refusal = t.refusals+1, why
	exit := backend.Exit{Failure: notStarted + why}
	if t.refusals == l.MostRefusals {
		l.sealFate(t, job.Failed, exit)
		return
	}
	wait := t.backOff()
	t.notBefore = l.Clock() + wait
	l.OnEvent(Event{Kind: Refused, Job: t.Record, Exit: exit, Wait: wait})
}

// halved returns the most GPUs to try for, after some were refused on top of those that are held.
func halved(options []sched.Option, held, refused int) int {
	return max(slices.MinFunc(options, bySize).Layout.GPUs(), held+(refused+1)/2)
}

// setCeiling keeps a job to at most this many GPUs for a while; 0 lifts that.
func (l *Loop) setCeiling(t *task, gpus int) {
	t.ceiling, t.ceilingEnds = gpus, l.Clock()+ceilingLife
	l.reconsider(t)
}
