package plan

import "github.com/motley-scheduler/motley/internal/plan/cost"

// Shape names a way to run a job, in terms that outlast a change of cluster. Its JSON form is stored.
type Shape struct {
	GPU   string `json:"gpu"` // or several, joined by " + "
	GPUs  int    `json:"gpus"`
	Label string `json:"plan"`
	// Spread is set if the GPUs are on several nodes, although one could hold them.
	Spread bool `json:"spread,omitempty"`
}

// Plan returns the plan that the label names.
func (s Shape) Plan() cost.Plan {
	p, _ := cost.ParseLabel(s.Label, s.GPUs)
	return p
}
