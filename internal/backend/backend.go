// Package backend is what the live loop asks of whatever runs the workers.
package backend

import (
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Gang names the workers of one generation of a job.
type Gang struct {
	Job        int64
	Name       string
	Generation int
}

// Launch is an order to start a gang.
type Launch struct {
	Gang
	Spec   *job.Spec
	Entry  plan.Entry
	Shares []sched.Share // in the order of ranks
	// Grace is for a stop that the backend has to make by itself.
	Grace units.Seconds
	// StandBy has the workers wait for Release before they touch a GPU or a checkpoint.
	StandBy bool
}

// Observation is the news of a gang.
type Observation struct {
	Reports []job.Report // since the last observation, and only from this generation
	Exit    *Exit        // nil while any worker may be alive
}

// Exit is how a gang ended.
type Exit struct {
	// Interrupted is set if the workers were told to stop before any failed, or vanished without a word.
	Interrupted bool
	// Failure is empty if every worker exited with status 0.
	Failure string
	Cause   job.Cause
	// Log is the path of the log that best explains the failure, and LogTail its end.
	Log, LogTail string
}

// Backend runs gangs. One goroutine calls it.
type Backend interface {
	// Start launches a gang on GPUs that no gang holds. After an error, nothing of it runs.
	// One that stands by may also be given the GPUs of its job's running gang. If it ends unreleased,
	// its generation can be started again.
	Start(Launch) error
	// Release lets a gang that stands by go on. Its GPUs must be free by then.
	Release(Gang) error
	// Post hands an order to the Python package, and reports whether that was listening.
	Post(Gang, job.Order) bool
	// Stop asks a gang to save and exit, and kills it after the grace period. It does not wait.
	// Asking again can shorten the period but not lengthen it.
	Stop(gang Gang, grace units.Seconds)
	// Observe also answers for gangs that an earlier process started. A gang's GPUs are free once
	// it has reported the Exit.
	Observe(Gang) (Observation, error)
	// Exited receives when a gang may have ended, so that its GPUs need not wait for a timer.
	Exited() <-chan struct{}
}
