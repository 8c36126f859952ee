package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/shard"
)

// Graph is a job's exported model, from which programs are synthesised.
type Graph struct {
	*shard.Graph
	Key   string // equal for equal graphs
	Mixed bool   // it trains in mixed precision
}

// suitsGraph reports whether the job trains on the graph's batch, in one piece.
func (n *Needs) suitsGraph() bool {
	return n.Graph != nil && !n.GrowBatch && (n.Batch == 0 || n.Batch == n.Graph.Batch) && (n.MicroBatch == 0 || n.MicroBatch >= n.Graph.Batch)
}

// programs adds entries for synthesised programs. A synthesis can take a second, so it is
// done only for mixed gangs, powers of two and the largest gang of each type.
func (m *menuMaker) programs(entries Entries, gangs []cost.Hardware) Entries {
	for _, h := range gangs {
		s := shapeOn(h, Recipe{Program: true})
		largest := !slices.ContainsFunc(gangs, func(other cost.Hardware) bool { return other.GPUs() > s.GPUs && other.TypeNames() == s.GPU })
		worthwhile := s.GPUs > 1 && (len(h.Nodes) > 1 || isPowerOfTwo(s.GPUs) || largest)
		if running := slices.Contains(m.Running, s); m.Graph != nil && (running || worthwhile && m.permits(s) && !m.tooBig(s)) {
			if e, ok := m.program(h, s); ok && (running || e.Program.Fits()) && !slices.ContainsFunc(entries, e.same) {
				entries = append(entries, e)
			}
		}
	}
	return entries
}

// program prices a program by how it compares with data parallelism in the synthesis's own terms,
// which puts it on one scale with the other entries, whether those are guessed, predicted or measured.
func (m *menuMaker) program(h cost.Hardware, s Shape) (Entry, bool) {
	// DDP hides some traffic behind compute and a program does not, so it has to be clearly better.
	const handicap = 1.05
	key := cacheKey{m.Graph.Key, fmt.Sprintf("%v %#v", m.Graph.Mixed, h), m.Profile}
	program := m.Cache.program(key, func() *shard.Program {
		p, _ := shard.Synthesise(m.Graph.Graph, shard.Target{Hardware: h, Profile: m.Profile, Mixed: m.Graph.Mixed}) // nil on hardware that it cannot price
		return p
	})
	if program == nil {
		return Entry{}, false
	}
	// The cost model deals out whole passes, so only small ones let the shares follow the speeds.
	var plain []Candidate
	for _, form := range m.halvings(shapeOn(h, Recipe{Uneven: len(h.Nodes) > 1})) {
		plain = append(plain, m.estimate(h, form))
	}
	e := m.entry(s, slices.MinFunc(plain, func(a, b Candidate) int { return cmp.Compare(a.Step, b.Step) }))
	e.Program, e.scale = program, handicap*program.Step/program.Proportional.Step
	e.Step *= e.scale
	return e, true
}
