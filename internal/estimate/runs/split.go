package runs

import (
	"fmt"

	"github.com/motley-scheduler/motley/internal/units"
)

// Misfit says which of the run's degrees its model cannot be split into, or is empty. Such a run is predicted as if it could.
func (r *Run) Misfit() string {
	m, p := &r.Workload.Model, &r.Plan
	experts := m.Shape.Experts.Count
	switch {
	case m.Shape.Heads == 0 && p.TP > 1:
		return fmt.Sprintf("tp is %d, but a list of layers has no tensor parallelism", p.TP)
	case !m.Shape.Splits(p.TP):
		return fmt.Sprintf("tp is %d, which does not divide both the %d key-value heads and the feed-forward width", p.TP, m.Shape.KVHeads)
	case p.PP*p.Chunks > len(m.Order):
		return fmt.Sprintf("pp × virtual_stages is %d, but the model has %s", p.PP*p.Chunks, units.Plural(m.Blocks(), "block"))
	case p.EP > 1 && (experts == 0 || experts%p.EP != 0):
		return fmt.Sprintf("ep is %d, but the model has %s", p.EP, units.Plural(experts, "expert"))
	case r.Workload.SeqLen%p.CP != 0:
		return fmt.Sprintf("cp is %d, which does not divide a sequence of %d", p.CP, r.Workload.SeqLen)
	}
	return ""
}
