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

// TakesOnTrust reports whether a recipe counts on savings that neither the job's file nor its script has said that it makes.
func (r *Record) TakesOnTrust(recipe plan.Recipe) bool {
	saves := recipe.ZeRO > 0 || recipe.Recompute || recipe.Offload
	return saves && r.Spec.Model != nil && len(r.Spec.Features) == 0 && !r.UsesPackage()
}
