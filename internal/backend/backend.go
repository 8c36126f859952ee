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
	Shares []sched.Share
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
	// Log is the path of the log that best explains the failure, and LogTail its end.
	Log, LogTail string
}

// Backend runs gangs. One goroutine calls it.
type Backend interface {
	// Start launches a gang on GPUs that no gang holds. After an error, nothing of it runs.
	Start(Launch) error
	// Stop asks a gang to save and exit, and kills it after the grace period. It does not wait.
	// Asking again can shorten the period but not lengthen it.
	Stop(gang Gang, grace units.Seconds)
	// Observe also answers for gangs that an earlier process started. A gang's GPUs are free once
	// it has reported the Exit.
	Observe(Gang) (Observation, error)
	// Exited receives when a gang may have ended, so that its GPUs need not wait for a timer.
	Exited() <-chan struct{}
}
