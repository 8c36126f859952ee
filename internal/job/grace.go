package job

import "github.com/motley-scheduler/motley/internal/units"

// HasGrace reports whether the job file gave a grace.
func (s *Spec) HasGrace() bool { return s.GraceGiven || s.Grace != defaultGrace }

// Grace is how long the job has between a request to stop and being killed.
func (r *Record) Grace() units.Seconds {
	const nothingToSave, margin = 10, 3
	if !r.Spec.HasGrace() && !r.Resumable() && !r.UsesPackage() {
		return nothingToSave
	}
	if len(r.History) == 0 {
		return r.Spec.Grace
	}
	return max(r.Spec.Grace, margin*(r.Save+r.Measured(r.Current().Shape).Step))
}
