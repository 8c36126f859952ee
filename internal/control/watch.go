package control

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Watcher is told what the loop does, on the loop's goroutine.
type Watcher interface {
	Event(Event)
	Progress([]Status)
}

// Kind is what an event is about.
type Kind int

// The kinds of event.
const (
	Decided     Kind = iota // the job should go From one shape To another, for a Reason
	Stopped                 // its workers have exited before its end; LostSteps were not saved
	Retrying                // its gang, of shape From, failed as Exit says, and it starts again without LostSteps
	Reshared                // its replicas now take Shares of the batch
	Succeeded               // it has ended well
	Failed                  // Exit says how
	AlreadyDone             // it succeeded in an earlier run
	Recovering              // its workers may be left from a killed run
	Draining                // all jobs are being stopped; there is no Job
)

// Event is a change. Which fields are set depends on its Kind.
type Event struct {
	Kind      Kind
	Job       Status
	From, To  plan.Shape // zero for no GPUs
	Copies    int        // beside To
	Shares    []int
	Reason    sched.Reason
	Exit      backend.Exit
	LostSteps int
}

// Phase is a finer account of a job's State, for display.
type Phase string

// The phases of a job that has not ended. An ended job's phase is its State.
const (
	Delayed  Phase = "not due yet"
	Waiting  Phase = "waiting"
	Starting Phase = "starting"
	Working  Phase = "running"
	Stopping Phase = "stopping"
)

// Status is a copy of what is known of a job.
type Status struct {
	job.Record
	Phase Phase
	// Took is the time from the job's arrival to its end, if both were in this run.
	Took units.Seconds
}

// Statuses returns every job, in the order submitted.
func (l *Loop) Statuses() []Status {
	statuses := make([]Status, len(l.tasks))
	for i, t := range l.tasks {
		statuses[i] = t.status()
	}
	return statuses
}

func (t *task) status() Status {
	s := Status{Record: *t.Record, Phase: t.phase()}
	s.Speeds, s.Live, s.Losses = slices.Clone(s.Speeds), slices.Clone(s.Live), slices.Clone(s.Losses)
	if t.arrived && t.State.Ended() {
		s.Took = t.since - t.arrives
	}
	return s
}

func (t *task) phase() Phase {
	switch {
	case t.State.Ended():
		return Phase(t.State)
	case len(t.gangs) == 0 && !t.arrived:
		return Delayed
	case len(t.gangs) == 0:
		return Waiting
	case len(t.working()) == 0:
		return Stopping
	case t.UsesPackage() && !t.working()[0].ready:
		return Starting
	default:
		return Working
	}
}
