package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
)

// Remedy is one change that makes a workload fit, with the plan that shows it.
type Remedy struct {
	Candidate
	SeqLen int
}

const (
	mostRemedyGPUs = 16384
	shortestSeqLen = 128
)

// Remedies looks for what would fit, given the plan that came closest: more of the same GPUs, as
// many of a type with more memory and no less speed, or shorter sequences. Each is the least such change that it finds.
func Remedies(w cost.Workload, closest Candidate) []Remedy {
	var remedies []Remedy
	try := func(w cost.Workload, gpu cluster.GPU, gpus, perNode int) bool {
		networks := slices.Repeat([]float64{closest.Hardware.Network}, (gpus+perNode-1)/perNode)
		plans := rank(pool{gpu, perNode, networks}.candidates(w, gpus)).Plans
		if len(plans) > 0 {
			remedies = append(remedies, Remedy{plans[0], w.SeqLen})
		}
		return len(plans) > 0
	}
	gpu, gpus, perNode := closest.Hardware.GPU, closest.GPUs(), closest.Hardware.GPUsPerNode

	for more := 2 * gpus; more <= mostRemedyGPUs; more *= 2 {
		if try(w, gpu, more, perNode) {
			break
		}
	}
	for _, larger := range typesByMemory() {
		if larger.Memory > gpu.Memory && larger.FP16 >= gpu.FP16 && try(w, larger, gpus, perNode) {
			break
		}
	}
	for w.SeqLen /= 2; w.SeqLen >= shortestSeqLen; w.SeqLen /= 2 {
		if try(w, gpu, gpus, perNode) {
			break
		}
	}
	return remedies
}

func typesByMemory() []cluster.GPU {
	return slices.SortedStableFunc(slices.Values(cluster.Builtin()), func(a, b cluster.GPU) int {
		return cmp.Or(cmp.Compare(a.Memory, b.Memory), cmp.Compare(b.FP16, a.FP16))
	})
}
