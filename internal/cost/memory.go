package cost

import (
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	adamBytes   = 8 // two 32-bit moments a parameter
	masterBytes = 4
	// logitBytes covers the logits, their 32-bit softmax and their gradient.
	logitBytes = 8
	// fragmentation is what the allocator holds beyond what is in use.
	fragmentation = 1.05
	// The driver's context and the collectives' buffers; on a CPU, Python and PyTorch themselves.
	gpuReserve = 1.5 * units.GiB
	cpuReserve = 0.35 * units.GiB
)

func (r *run) peakMemory() units.Bytes {
	peak := 0.0
	for stage := range r.stages {
		peak = max(peak, r.stateBytes(stage)+r.activationBytes(stage))
	}
	reserve := gpuReserve
	if r.GPU.Name == cluster.CPU {
		reserve = cpuReserve
	}
	return units.Bytes(peak*fragmentation) + reserve
}

// stateBytes is weights, gradients and optimiser state, each sharded from its ZeRO stage on.
func (r *run) stateBytes(stage int) float64 {
	optimiser, gradients := float64(adamBytes), r.valueSize
	if r.gradSize > r.valueSize {
		gradients += r.gradSize
	}
	if r.valueSize < masterBytes {
		optimiser += masterBytes
	}
	perParam := 0.0
	for i, size := range [...]float64{optimiser, gradients, r.valueSize} {
		if r.ZeRO > i {
			size /= float64(r.DP)
		}
		perParam += size
	}
	return r.stageParams(stage)*perParam + r.unshardedBytes()
}

// unshardedBytes is what ZeRO-2 and -3 hold whole for a moment: one unit's gradient, and under
// ZeRO-3 its weights and those of the next.
func (r *run) unshardedBytes() float64 {
	if r.ZeRO < 2 || r.DP == 1 {
		return 0
	}
	copies := 1.0
	if r.ZeRO == 3 {
		copies = 3
	}
	return copies * float64(max(r.Model.LayerParams(), r.Model.VocabParams())) * r.valueSize / float64(r.TP)
}

func (r *run) activationBytes(stage int) float64 {
	layers := float64(r.stages[stage])
	// Under 1F1B, a stage holds a micro-batch for each stage from it to the end.
	inFlight := min(r.passes, float64(r.PP-stage))
	layer := r.savedBytes()
	bytes := inFlight * layers * layer
	if r.Recompute {
		bytes = inFlight*layers*r.boundaryBytes() + layer
	}
	if stage == r.PP-1 {
		bytes += r.tokens * float64(r.Model.Vocab) * logitBytes / float64(r.TP)
	}
	return bytes
}
