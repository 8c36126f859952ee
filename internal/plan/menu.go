package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/shard"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Entry is an option together with what its workers must be told.
type Entry struct {
	sched.Option
	Shape Shape
	// Hardware has the GPUs in the order of their ranks.
	Hardware cost.Hardware
	// Batch is the samples in an update, and Pass the most in one pass of a replica. Each is 0 if not known.
	Batch, Pass int
	Stages      []int     // blocks in each; nil for an even cut
	Shares      []float64 // each replica's weight; nil for even shares
	Program     *shard.Program

	// What Step was predicted from, if the job names a model, and what that prediction is multiplied by.
	scale   units.Seconds
	run     *calibrate.Run
	profile *cost.Profile
}

// Entries are the ways in which one job can run.
type Entries []Entry

// Menu lists a job's entries. If memory is predicted to rule out every one, it returns the plan that came closest.
func Menu(needs Needs, c *cluster.Cluster) (entries Entries, closest *Shortfall) {
	entries, closest = menuOf(needs, c)
	// Only starting a script shows whether it uses the package. One that ran out of memory without saying so does not.
	unknown := needs.Abilities == nil && len(needs.TooBig) == 0
	if len(entries) == 0 && unknown && needs.Workload != nil && len(needs.Features) == 0 {
		needs.Features = packageDefaults
		return menuOf(needs, c)
	}
	return entries, closest
}

func menuOf(needs Needs, c *cluster.Cluster) (entries Entries, closest *Shortfall) {
	m := &menuMaker{Needs: needs.settled(), cluster: c, searchers: map[int]*searcher{}}
	gangs := m.gangs()
	for _, h := range gangs {
		entries = append(entries, m.proven(h)...)
	}
	for _, h := range gangs {
		for _, family := range m.families(h) {
			if e, ok := m.best(h, family); ok && !slices.ContainsFunc(entries, e.same) {
				entries = append(entries, e)
			}
		}
	}
	entries = m.programs(entries, gangs)
	// A script that has not reported its abilities is taken to need equal shares, if any size gives them.
	indivisible := func(e Entry) bool { return !m.divides(e.Shape) && !slices.Contains(m.Running, e.Shape) }
	if m.Abilities == nil && slices.ContainsFunc(entries, func(e Entry) bool { return !indivisible(e) }) {
		entries = slices.DeleteFunc(entries, indivisible)
	}
	if len(entries) == 0 && m.leanest.found() {
		return nil, m.leanest.Shortfall()
	}
	return entries, nil
}

func (e Entry) same(other Entry) bool {
	return e.Shape == other.Shape && slices.Equal(e.Layout, other.Layout)
}

// menuMaker is a menu under way.
type menuMaker struct {
	Needs
	cluster   *cluster.Cluster
	searchers map[int]*searcher // by growth
	leanest   Candidate
	// unforeseen is the most by which measured memory has passed its prediction.
	unforeseen units.Bytes
}

// gangs lists every size of each type, and some mixtures of types.
func (m *menuMaker) gangs() []cost.Hardware {
	var gangs []cost.Hardware
	for _, pool := range poolsOf(m.cluster) {
		for gpus := m.MinGPUs; gpus <= min(m.MaxGPUs, pool.gpus()) && slices.Contains(m.Types, pool.kind); gpus++ {
			if nodes, ok := pool.take(gpus); ok {
				gangs = append(gangs, alone(nodes))
			}
		}
	}
	pools := slices.DeleteFunc(fastestFirst(m.cluster), func(p pool) bool { return !slices.Contains(m.Types, p.kind) })
	for _, pools := range mixtures(pools) {
		for each, last := 1, 0; ; each *= 2 {
			counts, total := make([]int, len(pools)), 0
			for i, p := range pools {
				counts[i] = min(each, p.gpus(), m.MaxGPUs-total)
				total += counts[i]
			}
			if total == last || slices.Contains(counts, 0) {
				break
			}
			if h, ok := gather(pools, counts, 1, m.cluster.MixedNetwork); ok && total >= m.MinGPUs {
				gangs = append(gangs, h)
			}
			last = total
		}
	}
	return gangs
}

func shapeOn(h cost.Hardware, r Recipe) Shape { return Shape{h.TypeNames(), h.GPUs(), r} }

// proven returns the entries on this gang that have been seen to run.
func (m *menuMaker) proven(h cost.Hardware) (entries Entries) {
	known := slices.Clone(m.Speeds)
	for _, s := range m.Running {
		known = append(known, Measurement{Shape: s})
	}
	for _, seen := range known {
		s := seen.Shape
		if s.Recipe.Program || s != shapeOn(h, s.Recipe) || slices.ContainsFunc(entries, func(e Entry) bool { return e.Shape == s }) {
			continue
		}
		if slices.Contains(m.Running, s) || m.permits(s) && !m.tooBig(s) {
			c := m.estimate(h, s)
			entries = append(entries, m.entry(s, c))
			if c.Memory > 0 {
				m.unforeseen = max(m.unforeseen, seen.Peak-c.Memory)
			}
		}
	}
	return entries
}

// rung is a shape on a ladder, and a step time that it cannot beat.
type rung struct {
	Shape
	floor units.Seconds
}

// best returns the fastest rung that fits, on the ladder of any of these splits. The most promising
// ladders come first, so that their winner spares the prediction of most others.
func (m *menuMaker) best(h cost.Hardware, family []Recipe) (Entry, bool) {
	var winner Candidate
	var shape Shape
	for _, ladder := range m.byFloor(h, family) {
		for _, rung := range ladder {
			if winner.fasterThan(rung.floor) {
				continue
			}
			c := m.estimate(h, rung.Shape)
			if !hostHolds(c) {
				continue
			}
			if c.Memory > 0 {
				c.Fill += float64(m.unforeseen / c.FullestGPU().Usable())
				m.leanest.consider(c)
			}
			if c.Fits() && c.Beats(&winner.Estimate) {
				winner, shape = c, rung.Shape
			}
			// Smaller passes can only help where they fill a pipeline, or let shares follow speeds.
			if c.Fits() && c.Strain == 0 && rung.Recipe.PP == 0 && !rung.Recipe.Uneven {
				break
			}
		}
	}
	if !winner.found() {
		return Entry{}, false
	}
	return m.entry(shape, winner), true
}

// byFloor returns the ladders of these splits, in the order of their lowest floors.
func (m *menuMaker) byFloor(h cost.Hardware, family []Recipe) (ladders [][]rung) {
	for _, split := range family {
		var ladder []rung
		for _, shape := range m.ladder(shapeOn(h, split)) {
			ladder = append(ladder, rung{Shape: shape})
		}
		if len(ladder) > 0 {
			m.setFloors(h, ladder)
			ladders = append(ladders, ladder)
		}
	}
	lowest := func(ladder []rung) units.Seconds {
		return slices.MinFunc(ladder, func(a, b rung) int { return cmp.Compare(a.floor, b.floor) }).floor
	}
	slices.SortStableFunc(ladders, func(a, b []rung) int { return cmp.Compare(lowest(a), lowest(b)) })
	return ladders
}

// setFloors bounds each rung's step, far more cheaply than predicting it. The floor is infinite if the state alone is too large.
func (m *menuMaker) setFloors(h cost.Hardware, ladder []rung) {
	if !m.predicts(h) {
		return
	}
	s := m.searcher(ladder[0].Recipe)
	var least cost.Least
	for i := range ladder {
		r := &ladder[i]
		p := m.costPlan(h, r.Shape)
		p.CP, p.EP = 1, 1
		if i == 0 || r.Recipe.Offload {
			least = s.predictor.Least(h, p)
		}
		r.floor = units.Seconds(math.Inf(1))
		if len(h.Nodes) > 1 || least.State <= h.Nodes[0].GPU.Usable() {
			pace, crossing := s.leastPace(h, p)
			r.floor = s.floor(p, least, pace, crossing) / units.Seconds(max(1, r.Recipe.Growth))
		}
	}
}

func (m *menuMaker) predicts(h cost.Hardware) bool {
	return m.Workload != nil && len(m.Workload.Model.Order) > 0 && h.Nodes[0].GPU.HasFigures()
}

// estimate predicts one step of a shape, or guesses it and leaves Memory at zero.
func (m *menuMaker) estimate(h cost.Hardware, shape Shape) Candidate {
	if !m.predicts(h) {
		return Candidate{cost.Estimate{Step: m.guessStep(m.cluster, h, shape)}, h}
	}
	c := m.searcher(shape.Recipe).predict(h, m.costPlan(h, shape))
	c.Step /= units.Seconds(max(1, shape.Recipe.Growth))
	return c
}

func (m *menuMaker) searcher(r Recipe) *searcher {
	if m.searchers[r.Growth] == nil {
		// With no batch given, only the ratios between entries matter until a step is measured.
		const typicalBatch = 256
		w := *m.Workload
		w.GlobalBatch = cmp.Or(m.Batch, typicalBatch) * max(1, r.Growth)
		m.searchers[r.Growth] = Search{Workload: w, Profile: m.Profile}.start()
	}
	return m.searchers[r.Growth]
}

func (m *menuMaker) entry(s Shape, c Candidate) Entry {
	e := Entry{Option: c.option(m.cluster), Shape: s, Hardware: c.Hardware, Batch: m.batch(s.Recipe), Pass: m.pass(s)}
	e.Plan, e.PerGPU.CPUs, e.scale = s.Recipe.String(), 0, 1/units.Seconds(max(1, s.Recipe.Growth))
	if c.Memory > 0 {
		w := m.searcher(s.Recipe).Workload
		e.run, e.profile = &calibrate.Run{Workload: w, Hardware: c.Hardware, Plan: c.Plan}, m.Profile
		e.Stages = blocksPerStage(&w.Model, c.Stages, m.Abilities)
	}
	if s.Recipe.Uneven {
		for _, n := range c.Hardware.Nodes {
			e.Shares = append(e.Shares, slices.Repeat([]float64{relativeSpeed(m.cluster, n.GPU)}, n.TotalGPUs())...)
		}
	}
	return e
}
