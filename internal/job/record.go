package job

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// State is where a job is in its life. States are stored, so their values never change.
type State string

// A job goes between Queued and Running until it has Succeeded or Failed.
const (
	Queued    State = "queued"
	Running   State = "running" // until the exit of its last worker is confirmed
	Succeeded State = "succeeded"
	Failed    State = "failed"
)

// Ended reports whether the state is final.
func (s State) Ended() bool { return s == Succeeded || s == Failed }

// Generation is one start of a job. A job's generations are numbered from 1.
type Generation struct {
	plan.Shape
	Reason sched.Reason
}

// Record is all that is kept about a job.
type Record struct {
	ID      int64
	Spec    *Spec
	State   State
	History []Generation
	Progress
	// Failure says how a Failed job ended.
	Failure string
}

// Progress is what a job's workers have reported.
type Progress struct {
	Step, Steps, SavedStep int
	Loss                   *float64
	// UsesPackage is set once a worker has shown that it runs Motley's Python package.
	UsesPackage bool
	// Restart is how long the latest generation took to begin training.
	Restart units.Seconds
	Speeds  []plan.Measurement
}

// Resumable reports whether the job may be stopped: its spec decides, or else its use of the package.
func (r *Record) Resumable() bool {
	if r.Spec.Resumable != nil {
		return *r.Spec.Resumable
	}
	return r.UsesPackage
}

// Current returns the latest generation. The job must have started.
func (r *Record) Current() Generation { return r.History[len(r.History)-1] }

// ReportVersion is the version of the Report format.
const ReportVersion = 1

// The events that workers report.
const (
	Ready   = "ready"   // training begins after Step, of Steps
	Stepped = "step"    // Step is done, and recent steps took StepTime
	Saved   = "saved"   // Step is checkpointed
	Stopped = "stopped" // the workers exit before the end, as asked
	Left    = "left"    // the training loop is over, and what the script does now is not saved
	Crashed = "crashed" // worker Rank raised an exception
)

// Report is one line from a job's workers.
type Report struct {
	Version  int           `json:"version"`
	Event    string        `json:"event"`
	Step     int           `json:"step"`
	Steps    int           `json:"steps"`
	StepTime units.Seconds `json:"step_s"`
	Loss     *float64      `json:"loss"`
	Rank     int           `json:"rank"`
}

// Valid reports whether the report is of a known version and within bounds. It comes from the user's process.
func (r Report) Valid() bool {
	return r.Version == ReportVersion && min(r.Step, r.Steps, r.Rank) >= 0 && r.StepTime >= 0 && r.StepTime < 1e9
}

// Learn takes in a report from the current generation.
func (r *Record) Learn(report Report) {
	switch report.Event {
	case Ready:
		r.UsesPackage, r.Step, r.SavedStep, r.Steps = true, report.Step, report.Step, report.Steps
	case Left:
		r.Step = report.Step
	case Saved:
		r.SavedStep = report.Step
	case Stepped:
		r.Step, r.Loss = report.Step, report.Loss
		if report.StepTime > 0 {
			r.measure(report.StepTime)
		}
	}
}

// measure keeps a moving average of the step time for each shape that the job has run in.
func (r *Record) measure(step units.Seconds) {
	const newShare = 0.3
	if known := r.speed(); known != nil {
		known.Step += newShare * (step - known.Step)
	} else {
		r.Speeds = append(r.Speeds, plan.Measurement{Shape: r.Current().Shape, Step: step})
	}
}

func (r *Record) speed() *plan.Measurement {
	if i := slices.IndexFunc(r.Speeds, func(m plan.Measurement) bool { return m.Shape == r.Current().Shape }); i >= 0 {
		return &r.Speeds[i]
	}
	return nil
}

// StepTime returns the measured step time in the job's latest shape, or 0.
func (r *Record) StepTime() units.Seconds {
	if known := r.speed(); known != nil {
		return known.Step
	}
	return 0
}
