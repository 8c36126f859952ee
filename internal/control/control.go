// Package control is the live loop: observe the workers, decide if anything has changed, and move
// what runs toward what is wanted. It records a start before it makes one, so it can be killed at any line.
package control

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/store"
	"github.com/motley-scheduler/motley/internal/units"
)

const pollEvery = 200 * time.Millisecond

// Config is what a Loop works with.
type Config struct {
	Cluster *cluster.Cluster
	Quotas  sched.Quotas
	Profile *cost.Profile // nil for the default
	Policy  sched.Policy
	Store   *store.Store
	Backend backend.Backend
	Watcher Watcher
	// Clock returns the time since any fixed moment.
	Clock func() units.Seconds
}

// Loop schedules and runs jobs. One goroutine calls it.
type Loop struct {
	Config
	tasks []*task
	// stale is set when something has happened that the last decision did not know.
	stale    bool
	revisit  units.Seconds // when the policy asked to decide again, or 0
	ended    []sched.Job   // since the last decision
	draining bool
	cache    plan.Cache
}

// New returns a loop with no jobs.
func New(config Config) *Loop { return &Loop{Config: config} }

// Step makes one pass of the loop.
func (l *Loop) Step() error {
	for _, t := range l.tasks {
		if err := l.observe(t); err != nil {
			return err
		}
		if !t.arrived && !t.State.Ended() && l.Clock() >= t.arrives {
			t.arrived, l.stale = true, true
		}
	}
	if !l.draining {
		if err := l.decide(); err != nil {
			return err
		}
		if err := l.apply(); err != nil {
			return err
		}
		for _, t := range l.tasks {
			if t.Spec.Fork && t.active() {
				l.conduct(t)
			}
		}
	}
	l.Watcher.Progress(l.Statuses())
	return nil
}

// Run steps until every job has ended. When ctx ends, or the loop itself fails, it has the running
// jobs save and waits for their exit. When abort ends too, it kills them.
func (l *Loop) Run(ctx, abort context.Context) error {
	err := l.stepWhile(ctx, func(t *task) bool { return !t.State.Ended() || t.hasWorkers() })
	running := (*task).hasWorkers
	if !slices.ContainsFunc(l.tasks, running) {
		return err
	}
	l.draining = true
	l.Watcher.Event(Event{Kind: Draining})
	for _, t := range l.tasks {
		l.stopAll(t, t.Grace())
	}
	drainErr := l.stepWhile(abort, running)
	if drainErr == nil {
		for _, t := range l.tasks {
			l.stopAll(t, 0)
		}
		drainErr = l.stepWhile(context.Background(), running)
	}
	return cmp.Or(err, drainErr)
}

// stepWhile steps for as long as ctx lasts and some task needs it.
func (l *Loop) stepWhile(ctx context.Context, needs func(*task) bool) error {
	for ctx.Err() == nil {
		if err := l.Step(); err != nil || !slices.ContainsFunc(l.tasks, needs) {
			return err
		}
		l.pause(ctx)
	}
	return nil
}

func (l *Loop) pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-l.Backend.Exited():
	case <-time.After(pollEvery):
	}
}

func (l *Loop) site() job.Site {
	return job.Site{Cluster: l.Cluster, Profile: l.Profile, Cache: &l.cache}
}
