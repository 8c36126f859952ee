package plan

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/calibrate"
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
	Batch            int           // 0 if unknown
	Strategies       []Strategy    // empty for the default
	Profile          *cost.Profile // nil for the default
	Cache            *Cache        // optional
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

	// What Step was predicted from, if the job names a model.
	run     *calibrate.Run
	profile *cost.Profile
}

// Entries are the ways in which one job can run.
type Entries []Entry

// Menu lists a job's entries. If memory rules out every one, it returns the plan that came closest.
func Menu(needs Needs, c *cluster.Cluster) (entries Entries, closest *Shortfall) {
	var s *searcher
	if needs.Workload != nil && len(needs.Workload.Model.Order) > 0 {
		w := *needs.Workload
		// With no batch given, only the ratios between entries matter until a step is measured.
		const typicalBatch = 256
		w.GlobalBatch = cmp.Or(w.GlobalBatch, typicalBatch)
		s = Search{Workload: w, Profile: needs.Profile, Cache: needs.Cache}.start()
	}
	var leanest Candidate
	for _, pool := range poolsOf(c) {
		if !slices.Contains(needs.Types, pool.kind) {
			continue
		}
		for gpus := needs.MinGPUs; gpus <= min(needs.MaxGPUs, cmp.Or(needs.Batch, math.MaxInt), pool.gpus()); gpus++ {
			nodes, ok := pool.take(gpus)
			if !ok {
				continue
			}
			for _, strategy := range needs.strategies() {
				entry := Entry{Shape: Shape{pool.gpu.Name, gpus, strategy}}
				entry.Type, entry.Plan = pool.kind, string(strategy)
				entry.Layout = slices.Repeat(cluster.Layout{nodes.GPUs}, nodes.Count)
				entry.Step = guessStep(c, nodes, strategy)
				if s != nil && pool.gpu.HasFigures() {
					candidate := s.dataParallel(alone(nodes), strategy, needs.Batch > 0)
					if leanest.consider(candidate); !candidate.Fits() {
						continue
					}
					entry.Step, entry.profile = candidate.Step, needs.Profile
					entry.run = &calibrate.Run{Workload: s.Workload, Hardware: candidate.Hardware, Plan: candidate.Plan}
					entry.MicroBatch = min(candidate.MicroBatch, needs.Batch)
				}
				entries = append(entries, entry)
			}
		}
	}
	if len(entries) == 0 && leanest.found() {
		return nil, leanest.Shortfall()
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

// dataParallel picks the micro-batch for a strategy, if it may. The batch need not divide evenly.
func (s *searcher) dataParallel(h cost.Hardware, strategy Strategy, chooseSize bool) Candidate {
	return s.remember(fmt.Sprint(strategy, chooseSize), h, func() (winner Candidate) {
		plan, sizes := cost.Plan{DP: h.GPUs(), TP: 1, PP: 1}, []int{1}
		if strategy == FSDP {
			plan.ZeRO = 3
		}
		for size := (s.Workload.GlobalBatch + plan.DP - 1) / plan.DP; chooseSize && size > 1; size = (size + 1) / 2 {
			sizes = append(sizes, size)
		}
		for _, plan.MicroBatch = range sizes {
			winner.consider(s.predict(h, plan))
		}
		return winner
	})
}

// guessStep is the belief about a job that nothing is known of: a second a step on one of the
// cluster's fastest GPUs, and Amdahl's law from there.
func guessStep(c *cluster.Cluster, nodes cost.Nodes, strategy Strategy) units.Seconds {
	const serialShare, crossingCost, shardingCost = 0.1, 1.2, 1.1
	step := serialShare + (1-serialShare)/float64(nodes.Count*nodes.GPUs)
	if nodes.GPU.HasFigures() {
		rate := func(g cluster.GPU) float64 { return max(g.FP16, g.FP32) }
		step *= rate(slices.MaxFunc(c.Types, func(a, b cluster.GPU) int { return cmp.Compare(rate(a), rate(b)) })) / rate(nodes.GPU)
	}
	if nodes.Count > 1 {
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

// Believed returns the menu to schedule on. The cost model is fitted to the measurements, and each
// entry is then taken to be off by as much as the nearest measured one still is.
func (e Entries) Believed(measured []Measurement) *sched.Menu {
	type sighting struct {
		entry int
		step  units.Seconds
	}
	var seen []sighting
	var runs []calibrate.Run
	var profile *cost.Profile
	for _, m := range measured {
		if i := slices.IndexFunc(e, func(entry Entry) bool { return entry.Shape == m.Shape }); i >= 0 && m.Step > 0 {
			if seen = append(seen, sighting{i, m.Step}); e[i].run != nil {
				runs, profile = append(runs, *e[i].run), e[i].profile
				runs[len(runs)-1].Step = m.Step
			}
		}
	}
	steps := e.refitted(profile, runs)
	options := make([]sched.Option, len(e))
	for i, entry := range e {
		if options[i] = entry.Option; len(seen) > 0 {
			nearest := slices.MinFunc(seen, func(a, b sighting) int {
				return cmp.Compare(entry.Shape.distance(e[a.entry].Shape), entry.Shape.distance(e[b.entry].Shape))
			})
			options[i].Step = steps[i] / steps[nearest.entry] * nearest.step
		}
	}
	return sched.NewMenu(options)
}

// refitted returns each entry's step time under the profile that best explains the runs.
func (e Entries) refitted(from *cost.Profile, runs []calibrate.Run) []units.Seconds {
	var predictor *cost.Predictor
	if len(runs) > 0 {
		types := make([]string, len(e))
		for i := range e {
			types[i] = e[i].Shape.GPU
		}
		predictor = cost.NewPredictor(runs[0].Workload, calibrate.Follow(from, runs, slices.Compact(types)))
	}
	steps := make([]units.Seconds, len(e))
	for i, entry := range e {
		if steps[i] = entry.Step; predictor != nil && entry.run != nil {
			steps[i] = predictor.Predict(entry.run.Hardware, entry.run.Plan).Step
		}
	}
	return steps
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
