package job

import "github.com/motley-scheduler/motley/internal/plan"

// Limits lists what the job's file allows and its script rules out.
func (r *Record) Limits() []plan.Limit {
	needs := r.Spec.needs(r.Experience)
	if r.Spec.Model != nil {
		needs.Workload, _ = r.Spec.workload("fp32") // it was admitted
	}
	if r.Spec.Graph != "" {
		needs.Graph = &plan.Graph{} // only that it has one matters, and it is slow to read
	}
	return needs.Limits()
}

// ForgetLimits is for a job that goes on with other code, which may be able to do what the last could not.
// Its script states again the limits that still hold.
func (r *Record) ForgetLimits() {
	r.Refused, r.TooBig = nil, nil
	if r.Abilities != nil {
		a := *r.Abilities
		a.KeepsPasses, a.Replicas, a.ReplicasCause, a.Obstacles = "", nil, "", nil
		r.Abilities = &a
	}
}
