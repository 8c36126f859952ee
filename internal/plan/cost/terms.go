package cost

import "github.com/motley-scheduler/motley/internal/units"

// Terms of the step time.
const (
	Compute = iota
	Launching
	TensorTraffic
	ContextTraffic
	ExpertTraffic
	PipelineTraffic
	DataTraffic
	Bubble
	Optimiser
	OffloadTraffic
	MemoryPressure
	Overhead
	terms
)

// TermNames has the name of each term of Times.
var TermNames = [terms]string{
	"compute", "kernel_launches", "tensor_traffic", "context_traffic", "expert_traffic", "pipeline_traffic", "data_traffic",
	"bubble", "optimiser", "offload_traffic", "memory_pressure", "overhead",
}

// Times is seconds, by term.
type Times [terms]float64

func (t *Times) total() float64 { return sum(t[:]) }

// Parts of a GPU's memory.
const (
	Weights = iota
	Gradients
	OptimiserState
	Activations
	Logits
	Buffers
	Cache // blocks that the allocator has freed, and gives back only when it must
	parts
)

// PartNames has the name of each part of a Footprint.
var PartNames = [parts]string{"weights", "gradients", "optimiser", "activations", "logits", "buffers", "cache"}

// Footprint is bytes, by part.
type Footprint [parts]float64

// Total adds up the parts.
func (f *Footprint) Total() units.Bytes { return units.Bytes(sum(f[:])) }

func (f *Footprint) needed() units.Bytes { return units.Bytes(sum(f[:Cache])) }
