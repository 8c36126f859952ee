// Package control is the live loop: observe the workers, decide if anything has changed, and move
// what runs toward what is wanted. It stores each start and stop before it makes it, so it can be killed at any line.
//
// Step is one pass: observe.go and settle.go, then decide.go, apply.go and act.go. borrow.go leads to the
// further work that a backend.Lender needs.
package control

import (
	"cmp"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/store"
	"github.com/motley-scheduler/motley/internal/units"
)

const pollEvery = 200 * time.Millisecond

// Config is what a Loop works with.
type Config struct {
	Queues  []sched.Queue
	Profile *cost.Profile // nil for the default
	// NewPolicy may be called by any goroutine.
	NewPolicy func() sched.Policy
	Store     *store.Store
	Backend   backend.Backend
	// Link, if set, has workers call the server for their reports and orders.
	Link func(backend.GangID) *backend.Link
	// MostRefusals is how many refused launches in a row fail a job; 0 for no limit.
	MostRefusals int
	// OnEvent is called on the loop's goroutine, and must not keep the event.
	OnEvent func(Event)
	// Clock returns the time since the Unix epoch.
	Clock func() units.Seconds
}

// Loop schedules and runs jobs. One goroutine calls it.
type Loop struct {
	Config
	tasks []*task
	nodes
	borrowing
	policy sched.Policy
	pace   usualPace
	// stale is set when something has happened that the last decision did not know.
	stale     bool
	revisit   units.Seconds // when the policy asked to decide again, or 0
	undecided error         // why the last decision failed
	ended     []sched.Job   // since the last decision
	standings map[int64]Standing
	// revision counts the changes that a user could see.
	revision int64
	// again is set when the next pass has work that need not wait.
	again    bool
	draining bool
	// diskAwaitedUntil is when a run gives up on a state folder that cannot be written to, or 0 while it can be.
	diskAwaitedUntil units.Seconds
}

// New returns a loop with no jobs.
func New(config Config) (*Loop, error) {
	marks, err := config.Store.Marks()
	l := &Loop{Config: config, nodes: nodes{marks: marks, strikes: map[string]map[int64]string{}}}
	l.lender, _ = config.Backend.(backend.Lender)
	if l.lender != nil {
		l.stock = l.lender.Stock()
	}
	l.survey()
	return l, err
}

// Step makes one pass of the loop. After an error, it has done all that was safe, and the next pass tries the rest again.
func (l *Loop) Step() (err error) {
	l.again = false
	l.survey()
	now := l.Clock()
	for _, t := range l.tasks {
		if t.hasWorkers() {
			err = cmp.Or(err, l.observe(t))
		}
		if t.ceiling > 0 && now >= t.ceilingEnds {
			l.setCeiling(t, 0)
		}
		if t.Expire(now) {
			t.changed = true
			l.reconsider(t)
		}
		l.conclude(t)
		l.enlist(t, now)
	}
	l.takeStock()
	if !l.draining {
		err = cmp.Or(err, l.decide())
		l.apply()
	}
	// A loop that cannot observe, decide or store must not keep idle GPUs.
	if err = cmp.Or(err, l.save()); err == nil && !l.draining {
		err = l.borrow()
	}
	return cmp.Or(err, l.act())
}

// save stores all the jobs that have changed, in one transaction.
func (l *Loop) save() error {
	var records []*job.Record
	for _, t := range l.tasks {
		if t.changed {
			records = append(records, t.Record)
		}
	}
	if len(records) == 0 {
		return nil
	}
	if err := l.Store.Save(records...); err != nil {
		return err
	}
	for _, t := range l.tasks {
		t.changed = false
	}
	l.revision++
	return nil
}

func (l *Loop) nextPass() <-chan time.Time {
	if l.again {
		return time.After(0)
	}
	return time.After(pollEvery)
}
