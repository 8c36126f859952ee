package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Strategy is a plan that the Python package can run.
type Strategy string

// The strategies: a whole model on each worker, or a shard of it (ZeRO-3).
const (
	DDP  Strategy = "ddp"
	FSDP Strategy = "fsdp"
)

// Needs is what a live job allows.
type Needs struct {
	Workload         *cost.Workload // nil for a job that names no model
	Types            []int
	MinGPUs, MaxGPUs int
	Batch            int        // 0 if unknown
	Strategies       []Strategy // empty for the default
}

// Shape names an entry in terms that outlast a change of cluster.
type Shape struct {
	GPU      string   `json:"gpu"`
	GPUs     int      `json:"gpus"`
	Strategy Strategy `json:"plan"`
}

// Entry is an option together with what its workers must be told.
type Entry struct {
	sched.Option
	Shape      Shape
	MicroBatch int // 0 leaves it to the script
}

// Entries are the ways in which one job can run.
type Entries []Entry

// Menu lists a job's entries. If memory rules out every one, it returns the plan that came closest.
func Menu(needs Needs, c *cluster.Cluster) (entries Entries, closest *Candidate) {
	var leanest best
	for _, pool := range poolsOf(c) {
		kind := c.TypeNamed(pool.gpu.Name)
		if !slices.Contains(needs.Types, kind) {
			continue
		}
		for gpus := needs.MinGPUs; gpus <= min(needs.MaxGPUs, cmp.Or(needs.Batch, math.MaxInt), pool.perNode*len(pool.networks)); gpus++ {
			hardware, ok := pool.hardware(gpus)
			if !ok {
				continue
			}
			for _, strategy := range needs.strategies() {
				entry := Entry{Shape: Shape{pool.gpu.Name, gpus, strategy}}
				entry.Type, entry.Plan = kind, string(strategy)
				entry.Layout = slices.Repeat(cluster.Layout{hardware.GPUsPerNode}, gpus/hardware.GPUsPerNode)
				entry.Step = guessStep(c, hardware, gpus, strategy)
				if needs.Workload != nil && pool.gpu.HasFigures() {
					candidate := dataParallel(*needs.Workload, hardware, gpus, strategy)
					if leanest.consider(candidate); !candidate.Fits() {
						continue
					}
					entry.Step = candidate.Step
					if needs.Batch > 0 {
						entry.MicroBatch = candidate.MicroBatch
					}
				}
				entries = append(entries, entry)
			}
		}
	}
	if len(entries) == 0 && leanest.found {
		return nil, &leanest.Candidate
	}
	return entries, nil
}

// strategies offers FSDP unasked only where a model says when it is needed.
func (n Needs) strategies() []Strategy {
	switch {
	case len(n.Strategies) > 0:
		return n.Strategies
	case n.Workload != nil:
		return []Strategy{DDP, FSDP}
	default:
		return []Strategy{DDP}
	}
}

// dataParallel picks the micro-batch for a strategy. The batch need not divide evenly.
func dataParallel(w cost.Workload, hardware cost.Hardware, gpus int, strategy Strategy) Candidate {
	plan, sizes := cost.Plan{DP: gpus, TP: 1, PP: 1}, []int{1}
	if strategy == FSDP {
		plan.ZeRO = 3
	}
	if w.GlobalBatch == 0 {
		// Only the ratios between entries matter until a step is measured.
		const typicalBatch = 256
		w.GlobalBatch = typicalBatch
	} else {
		for size := (w.GlobalBatch + gpus - 1) / gpus; size > 1; size = (size + 1) / 2 {
			sizes = append(sizes, size)
		}
	}
	var winner best
	for _, plan.MicroBatch = range sizes {
		winner.consider(Candidate{cost.Predict(w, hardware, plan), hardware})
	}
	return winner.Candidate
}

// guessStep is the belief about a job that nothing is known of: a second a step on one of the
// cluster's fastest GPUs, and Amdahl's law from there.
func guessStep(c *cluster.Cluster, hardware cost.Hardware, gpus int, strategy Strategy) units.Seconds {
	const serialShare, crossingCost, shardingCost = 0.1, 1.2, 1.1
	step := serialShare + (1-serialShare)/float64(gpus)
	if hardware.GPU.HasFigures() {
		rate := func(g cluster.GPU) float64 { return max(g.FP16, g.FP32) }
		step *= rate(slices.MaxFunc(c.Types, func(a, b cluster.GPU) int { return cmp.Compare(rate(a), rate(b)) })) / rate(hardware.GPU)
	}
	if gpus > hardware.GPUsPerNode {
		step *= crossingCost
	}
	if strategy == FSDP {
		step *= shardingCost
	}
	return units.Seconds(step)
}

// Find returns the entry that an allocation runs.
func (e Entries) Find(c *cluster.Cluster, a sched.Allocation) Entry {
	kind, layout := c.Nodes[a.Shares[0].Node].Type, a.Layout()
	return e[slices.IndexFunc(e, func(entry Entry) bool {
		return entry.Type == kind && entry.Plan == a.Plan && slices.Equal(entry.Layout, layout)
	})]
}

// Measurement is a job's observed step time in one shape.
type Measurement struct {
	Shape
	Step units.Seconds `json:"step_s"`
}

// Believed returns the menu to schedule on. Each entry is off by as much as the nearest measured one was.
func (e Entries) Believed(measured []Measurement) *sched.Menu {
	type correction struct {
		Shape
		factor units.Seconds
	}
	var corrections []correction
	for _, m := range measured {
		if i := slices.IndexFunc(e, func(entry Entry) bool { return entry.Shape == m.Shape }); i >= 0 {
			corrections = append(corrections, correction{m.Shape, m.Step / e[i].Step})
		}
	}
	options := make([]sched.Option, len(e))
	for i, entry := range e {
		options[i] = entry.Option
		if len(corrections) > 0 {
			options[i].Step *= slices.MinFunc(corrections, func(a, b correction) int {
				return cmp.Compare(entry.Shape.distance(a.Shape), entry.Shape.distance(b.Shape))
			}).factor
		}
	}
	return sched.NewMenu(options)
}

// distance counts a change of type above any change of size, and a change of strategy below.
func (s Shape) distance(other Shape) float64 {
	d := math.Abs(math.Log2(float64(s.GPUs) / float64(other.GPUs)))
	if s.GPU != other.GPU {
		d += 100
	}
	if s.Strategy != other.Strategy {
		d += 1e-9
	}
	return d
}
