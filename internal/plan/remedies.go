package plan

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// Remedy is one change that makes a workload fit, with the plan that shows it.
type Remedy struct {
	Candidate
	SeqLen, GlobalBatch int
}

const (
	mostRemedyGPUs = 16384
	shortestSeqLen = 128
)

// Remedies looks for what would fit, given the plan that came closest: a rounder batch, more host memory, more of the same GPUs,
// as many of a type with more memory and no less speed, or shorter sequences. Each is the least such change that it finds.
func (s Search) Remedies(c *cluster.Cluster, closest Candidate) []Remedy {
	var remedies []Remedy
	try := func(s Search, nodes cost.Nodes) bool {
		best := s.start(c).best(alone(nodes))
		if best.viable() {
			remedies = append(remedies, Remedy{best, s.Workload.SeqLen, s.Workload.GlobalBatch})
		}
		return best.viable()
	}
	if batch, plan, ok := s.RounderBatch(c, Candidate{}); ok {
		remedies = append(remedies, Remedy{plan, s.Workload.SeqLen, batch})
	}

	nodes := closest.Hardware.Nodes[closest.Fullest]
	nodes.Count = (closest.GPUs() + nodes.GPUs - 1) / nodes.GPUs
	if roomy := nodes; nodes.Host.Memory > 0 {
		roomy.Host.Memory = 0 // as much as large servers have
		try(s, roomy)
	}
	more := nodes
	for more.Count *= 2; more.TotalGPUs() <= mostRemedyGPUs; more.Count *= 2 {
		if try(s, more) {
			break
		}
	}
	larger := nodes
	for _, larger.GPU = range typesByMemory() {
		if larger.GPU.Memory > nodes.GPU.Memory && larger.GPU.FP16 >= nodes.GPU.FP16 && cmp.Or(s.Stack, &Any).Lacks(&s.Workload, larger.GPU) == "" && try(s, larger) {
			break
		}
	}
	for s.Workload.SeqLen /= 2; s.Workload.SeqLen >= shortestSeqLen && !s.Workload.Model.FixedInput; s.Workload.SeqLen /= 2 {
		if try(s, nodes) {
			break
		}
	}
	return remedies
}

// RounderBatch looks for a batch near an awkward one, which divides among more replicas, and so
// trains clearly faster than the best plan does, or fits where none did.
func (s Search) RounderBatch(c *cluster.Cluster, best Candidate) (batch int, plan Candidate, ok bool) {
	const clearly = 1.25
	given := s.Workload.GlobalBatch
	unit := 1 << max(min(3, bits.Len(uint(given))), bits.Len(uint(given))-3) // so that it moves by an eighth at most, unless it is small
	batch = (given + unit/2) / unit * unit
	if given%min(unit, 8) == 0 || isPowerOfTwo(given) {
		return 0, Candidate{}, false
	}
	s.Workload.GlobalBatch = batch
	plans := s.Scaling(c).Plans
	if len(plans) == 0 || best.found() && float64(best.Step)/float64(given) < clearly*float64(plans[0].Step)/float64(batch) {
		return 0, Candidate{}, false
	}
	return batch, plans[0], true
}

func typesByMemory() []cluster.GPU {
	return slices.SortedStableFunc(slices.Values(cluster.Builtin()), func(a, b cluster.GPU) int {
		return cmp.Or(cmp.Compare(a.Memory, b.Memory), cmp.Compare(b.FP16, a.FP16))
	})
}
