package cost

import "slices"

// Recompute is how much of the forward pass is run again, in place of being kept.
type Recompute int

// The levels, each leaner and slower than the last.
const (
	KeepAll   Recompute = iota
	Selective           // attention scores, norms and activation functions
	Full                // whole blocks
)

// RecomputeNames has the name of each level.
var RecomputeNames = []string{"none", "selective", "full"}

func (r Recompute) String() string { return RecomputeNames[r] }

// Plan is how a step is split over GPUs. Ranks are numbered with TP innermost, then CP, DP and PP.
// CP, EP and Chunks may be left zero, which means 1.
type Plan struct {
	DP, TP, PP, CP int
	EP             int // replicas that share out the experts; it divides DP
	Chunks         int // pieces of the model on each stage; more than 1 interleaves the pipeline
	ZeRO           int // 1 shards optimiser state over DP and CP, 2 also gradients, 3 also weights
	MicroBatch     int // sequences per replica per pass
	// OwnPasses is set if MicroBatch is the largest that the job allows, and so not the plan's choice.
	OwnPasses   bool
	Recompute   Recompute
	SeqParallel bool
	OffloadCPUs int  // CPUs beside each GPU that run the optimiser; 0 keeps it on the GPU
	Uneven      bool // replicas take micro-batches in proportion to their speed
	Growth      int  // how many of the job's batches one update takes; 0 for one
	Program     bool // a synthesised program splits each operator, and no other field applies
	Stages      []Stage
}

// Stage is a run of layers, of which the embedding and the head are one each. Its degrees may differ
// from the plan's; its replicas then share the DP × MicroBatch sequences of a pass among them.
type Stage struct{ Layers, DP, TP int }

// GPUs returns how many GPUs the plan uses.
func (p Plan) GPUs() int {
	total := p.DP * p.TP * p.PP
	for _, s := range p.Stages {
		total += s.DP*s.TP - p.DP*p.TP
	}
	return total * max(1, p.CP)
}

// Passes returns how many micro-batches the busiest replica runs in a step, if shares are even.
func (p Plan) Passes(globalBatch int) int { return ceilDiv(ceilDiv(globalBatch, p.DP), p.MicroBatch) }

// Uniform reports whether every stage has the plan's own degrees.
func (p Plan) Uniform() bool {
	return !slices.ContainsFunc(p.Stages, func(s Stage) bool { return s.DP != p.DP || s.TP != p.TP })
}

// Divisors lists the divisors of n that are at most limit, smallest first.
func Divisors(n, limit int) (found []int) {
	for d := 1; d <= min(n, limit); d++ {
		if n%d == 0 {
			found = append(found, d)
		}
	}
	return found
}
