package cost

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
)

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
	Recompute      Recompute
	SeqParallel    bool
	OffloadCPUs    int  // CPUs beside each GPU that run the optimiser; 0 keeps it on the GPU
	Uneven         bool // replicas take micro-batches in proportion to their speed
	Stages         []Stage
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

// Degrees returns DP and TP, with a figure for each stage where they differ, as in 4/2/2.
func (p Plan) Degrees() (dp, tp string) {
	if p.Uniform() {
		return strconv.Itoa(p.DP), strconv.Itoa(p.TP)
	}
	for _, s := range p.Stages {
		dp, tp = fmt.Sprint(dp, "/", s.DP), fmt.Sprint(tp, "/", s.TP)
	}
	return dp[1:], tp[1:]
}

// String returns a label such as dp4-tp2-sp-zero1-mb2, which leaves out what is not used.
func (p Plan) String() string {
	dp, tp := p.Degrees()
	words := []string{"dp" + dp}
	add := func(used bool, word ...any) {
		if used {
			words = append(words, fmt.Sprint(word...))
		}
	}
	add(tp != "1", "tp", tp)
	add(p.SeqParallel, "sp")
	add(p.PP > 1, "pp", p.PP)
	add(p.Chunks > 1, "chunks", p.Chunks)
	add(p.CP > 1, "cp", p.CP)
	add(p.EP > 1, "ep", p.EP)
	add(p.ZeRO > 0, "zero", p.ZeRO)
	add(p.OffloadCPUs > 0, "offload", p.OffloadCPUs)
	add(true, "mb", p.MicroBatch)
	add(p.Recompute == Selective, "selective")
	add(p.Recompute == Full, "recompute")
	add(p.Uneven, "uneven")
	return strings.Join(words, "-")
}

// Hardware is the GPUs that a plan runs on, in the order of their ranks.
type Hardware struct {
	Nodes []Nodes
	// MixedNetwork caps the rate between nodes of unlike type, in bytes a second. Zero sets no cap.
	MixedNetwork float64
}

// Nodes is Count nodes that are alike. GPUs is how many the plan uses on each.
type Nodes struct {
	GPU         cluster.GPU
	Count, GPUs int
	Network     float64      // bytes a second, one way, for a whole node
	Host        cluster.Host // of a whole node; zero where not stated
}

// TotalGPUs returns the number of GPUs on all of the nodes.
func (n *Nodes) TotalGPUs() int { return n.Count * n.GPUs }

// GPUs returns the number of GPUs of all types.
func (h Hardware) GPUs() int {
	total := 0
	for i := range h.Nodes {
		total += h.Nodes[i].TotalGPUs()
	}
	return total
}

// TypeNames lists the types in order, as in "A40 + T4".
func (h Hardware) TypeNames() string {
	names := make([]string, len(h.Nodes))
	for i := range h.Nodes {
		names[i] = h.Nodes[i].GPU.Name
	}
	return strings.Join(names, " + ")
}

// String lists the GPUs in order, as in "8 × A40 + 4 × T4".
func (h Hardware) String() string {
	parts := make([]string, len(h.Nodes))
	for i, n := range h.Nodes {
		parts[i] = fmt.Sprintf("%d × %s", n.TotalGPUs(), n.GPU.Name)
	}
	return strings.Join(parts, " + ")
}

// Divisors lists the divisors of n that are at most limit, smallest first.
func Divisors(n, limit int) []int {
	var found []int
	for d := 1; d*d <= n && d <= limit; d++ {
		if n%d == 0 {
			found = append(found, d, n/d)
		}
	}
	slices.Sort(found)
	return slices.DeleteFunc(slices.Compact(found), func(d int) bool { return d > limit })
}
