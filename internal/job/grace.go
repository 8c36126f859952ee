package job

import "github.com/motley-scheduler/motley/internal/units"

// Grace is how long the job has between a request to stop and being killed.
func (r *Record) Grace() units.Seconds {
	const nothingToSave, margin = 10, 3
	if !r.Resumable() && !r.UsesPackage() {
		return min(r.Spec.Grace, nothingToSave)
	}
	if len(r.History) == 0 {
		return r.Spec.Grace
	}
	return max(r.Spec.Grace, margin*(r.Save+r.Measured(r.Current().Shape).Step))
}
