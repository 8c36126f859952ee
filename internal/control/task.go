package control

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// task is a job's record, and what matters of it only while this process lives.
type task struct {
	*job.Record
	entries plan.Entries
	request sched.Request
	arrives units.Seconds
	arrived bool
	// since is its last start or exit, and ran how long it held GPUs before that.
	since, ran units.Seconds
	wanted     sched.Assignment

	gangs   []*gang // one for each of Live
	standby *gang   // the next generation, launched early and not yet recorded
	// standbyFailed is set once its script has failed to start beside itself.
	standbyFailed bool
	losses        int // of workers, since it last made lasting progress
	// merged is set when no copy of a forked job can have handed in work since its latest checkpoint.
	merged bool
	// outcome is how the job has ended, while its last gangs exit.
	outcome *Event
}

// gang is the workers of one generation.
type gang struct {
	backend.Gang
	held  sched.Allocation
	entry plan.Entry
	// started is its launch or, if it stood by, its release.
	started, stopAsked units.Seconds
	stoodBy, stopping  bool
	// What its workers have reported.
	standingBy, ready, measured, outOfLoop, stoppedEarly bool
	balancer                                             job.Balancer
	duty
}

// active reports whether the policy decides about the job.
func (t *task) active() bool { return t.arrived && !t.State.Ended() && t.outcome == nil }

// hasWorkers reports whether any process of the job may be alive.
func (t *task) hasWorkers() bool { return len(t.gangs) > 0 || t.standby != nil }

// working returns the gangs that have not been told to stop.
func (t *task) working() []*gang {
	return slices.DeleteFunc(slices.Clone(t.gangs), func(g *gang) bool { return g.stopping })
}

// wantedGangs lists the job's own allocation, and those of its copies.
func (t *task) wantedGangs() []sched.Allocation {
	if !t.active() || !t.wanted.Held() {
		return nil
	}
	return append([]sched.Allocation{t.wanted.Allocation}, t.wanted.Copies...)
}

func (t *task) gangID(generation int) backend.Gang {
	return backend.Gang{Job: t.ID, Name: t.Spec.Name, Generation: generation}
}
