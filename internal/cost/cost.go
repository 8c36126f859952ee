// Package cost predicts the step time and memory of one parallel plan. docs/planning.md gives the method.
package cost

import (
	"fmt"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/units"
)

// MaxGlobalBatch is the largest batch, in sequences, that Motley accepts.
const MaxGlobalBatch = 1 << 24

// Workload is what is trained: a model, with Adam, on batches of one shape.
type Workload struct {
	Model       model.Model
	SeqLen      int
	GlobalBatch int
	// FP32 trains wholly in 32 bits. Otherwise compute is in 16 bits, over 32-bit master weights.
	FP32 bool
	// FP32Gradients adds a 32-bit buffer in which 16-bit gradients are summed, and exchanges that.
	FP32Gradients bool
}

// Hardware is the GPUs that a plan runs on: nodes that are alike.
type Hardware struct {
	GPU         cluster.GPU
	GPUsPerNode int
	Network     float64 // bytes a second, one way, for a whole node
}

// Plan is how a step is split over GPUs. Ranks are numbered with TP innermost, then DP, then PP.
type Plan struct {
	DP, TP, PP int
	ZeRO       int // 1 shards optimiser state over DP, 2 also gradients, 3 also weights
	MicroBatch int // sequences per replica per pass
	Recompute  bool
}

// GPUs returns how many GPUs the plan uses.
func (p Plan) GPUs() int { return p.DP * p.TP * p.PP }

// String returns a label such as dp4-tp2-zero1-mb2, which leaves out degrees of 1.
func (p Plan) String() string {
	label := fmt.Sprintf("dp%d", p.DP)
	if p.TP > 1 {
		label += fmt.Sprintf("-tp%d", p.TP)
	}
	if p.PP > 1 {
		label += fmt.Sprintf("-pp%d", p.PP)
	}
	if p.ZeRO > 0 {
		label += fmt.Sprintf("-zero%d", p.ZeRO)
	}
	label += fmt.Sprintf("-mb%d", p.MicroBatch)
	if p.Recompute {
		label += "-recompute"
	}
	return label
}

// Estimate is the predicted cost of a plan.
type Estimate struct {
	Plan
	Step   units.Seconds
	Memory units.Bytes // peak, on the fullest GPU
}

// Predict estimates a plan, whether or not it fits in memory.
func Predict(w Workload, h Hardware, p Plan) Estimate {
	r := newRun(w, h, p)
	return Estimate{Plan: p, Step: r.stepTime(), Memory: r.peakMemory()}
}

// Passes returns how many micro-batches the busiest replica runs in a step.
func (p Plan) Passes(globalBatch int) int {
	return ceilDiv(ceilDiv(globalBatch, p.DP), p.MicroBatch)
}

// StageLayers splits the layers over the pipeline stages. Those left over go to the middle, because
// the ends also hold the embedding and the head.
func (p Plan) StageLayers(layers int) []int {
	stages := make([]int, p.PP)
	spare := layers % p.PP
	from := (p.PP - spare) / 2
	for i := range stages {
		stages[i] = layers / p.PP
		if i >= from && i < from+spare {
			stages[i]++
		}
	}
	return stages
}

// run is one plan with the quantities that its time and its memory share.
type run struct {
	Workload
	Hardware
	Plan
	stages    []int
	passes    float64
	tokens    float64 // in one micro-batch
	valueSize float64 // bytes per weight or activation in compute
	gradSize  float64 // bytes per summed gradient
	peakFLOPs float64
}

func newRun(w Workload, h Hardware, p Plan) run {
	r := run{
		Workload: w, Hardware: h, Plan: p,
		stages:    p.StageLayers(w.Model.Layers),
		passes:    float64(p.Passes(w.GlobalBatch)),
		tokens:    float64(p.MicroBatch) * float64(w.SeqLen),
		valueSize: 2, peakFLOPs: h.GPU.FP16,
	}
	if w.FP32 || h.GPU.FP16 == 0 {
		r.valueSize, r.peakFLOPs = 4, h.GPU.FP32
	}
	if r.gradSize = r.valueSize; w.FP32Gradients {
		r.gradSize = 4
	}
	return r
}

// stageParams counts the parameters that one GPU of a stage computes with.
func (r *run) stageParams(stage int) float64 {
	params := r.stages[stage] * r.Model.LayerParams()
	if stage == 0 {
		params += r.Model.EmbeddingParams()
	}
	// A tied head needs its own copy when the embedding is on another stage.
	if stage == r.PP-1 && (r.PP > 1 || !r.Model.TiedEmbeddings) {
		params += r.Model.VocabParams()
	}
	return float64(params) / float64(r.TP)
}

// boundaryBytes is the size of the activations that pass from one layer to the next.
func (r *run) boundaryBytes() float64 { return r.tokens * float64(r.Model.Hidden) * r.valueSize }

// savedBytes is what a layer keeps on one GPU for a micro-batch's backward pass, with fused attention.
// TP splits Q, K, V, attention's output and the MLP's insides, but not the two norms' inputs and outputs.
func (r *run) savedBytes() float64 {
	m, insides := r.Model, 2
	if m.GatedMLP {
		insides = 4
	}
	split := float64(2*m.QWidth()+2*m.KVWidth()+insides*m.FFN) / float64(r.TP)
	return 4*r.boundaryBytes() + split*r.tokens*r.valueSize
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
