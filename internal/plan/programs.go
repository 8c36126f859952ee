package plan

import (
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/shard"
)

// Graph is a job's exported model, from which programs are synthesised.
type Graph struct {
	*shard.Graph
	Key string // equal for equal graphs
}

// ProgramCache remembers synthesised programs, which can take a second each. It is safe for concurrent use.
type ProgramCache = lru.Cache[string, *shard.Program]

// NewProgramCache returns an empty cache, for searches under one profile.
func NewProgramCache() *ProgramCache {
	cache, _ := lru.New[string, *shard.Program](128) // only a size below 1 fails
	return cache
}

// suitsGraph reports whether the job trains on the graph's batch, in one piece.
func (s *searcher) suitsGraph() bool {
	j, batch := &s.script, s.Workload.GlobalBatch
	return !j.GrowBatch && (batch == 0 || batch == j.Graph.Batch) && (j.MicroBatch == 0 || j.MicroBatch >= j.Graph.Batch)
}

// addPrograms adds entries for synthesised programs: only on mixed gangs, powers of two and the largest gang
// of each type, and on one layout of each.
func (s *searcher) addPrograms(entries []Entry, gangs []cost.Hardware) []Entry {
	if s.script.Graph == nil {
		return entries
	}
	for _, h := range gangs {
		p := s.resolve(h, string(Program))
		shape := s.shapeOn(h, p.String())
		running := slices.Contains(s.script.Running, shape)
		largest := !slices.ContainsFunc(gangs, func(other cost.Hardware) bool { return other.GPUs() > shape.GPUs && other.TypeNames() == shape.GPU })
		worthwhile := shape.GPUs > 1 && (h.Mixed() || isPowerOfTwo(shape.GPUs) || largest) && (!shape.Spread || shape.GPUs == s.MinGPUs)
		if !running && (!worthwhile || !s.suitsGraph() || !s.allows(h, p) || s.tooBig(h, p)) {
			continue
		}
		if program := s.synthesise(h); program != nil && (running || program.Fits()) {
			entries = append(entries, s.programEntry(h, program))
		}
	}
	return entries
}

// synthesise returns nil on hardware that cannot be priced.
func (s *searcher) synthesise(h cost.Hardware) *shard.Program {
	cache, target := s.Programs, shard.Target{Hardware: h, Profile: s.Profile, Mixed: !s.Workload.FP32}
	if cache == nil {
		cache = NewProgramCache()
	}
	key := fmt.Sprintf("%s %v %#v", s.script.Graph.Key, target.Mixed, h)
	program, ok := cache.Get(key)
	if !ok {
		program, _ = shard.Synthesise(s.script.Graph.Graph, target)
		cache.Add(key, program)
	}
	return program
}

// programEntry prices a program by how it compares with data parallelism in the synthesis's own terms,
// which puts it on one scale with the other entries, whether those are guessed, predicted or measured.
func (s *searcher) programEntry(h cost.Hardware, program *shard.Program) Entry {
	// DDP hides some traffic behind compute and a program does not, so it has to be clearly better.
	const handicap = 1.05
	p := s.resolve(h, "ddp")
	p.Uneven = h.Mixed()
	plain := s.predict(h, p)
	// The cost model deals out whole passes, so only small ones let the shares follow the speeds.
	for _, size := range s.passSizes(p) {
		if c := s.predict(h, s.withPasses(p, size)); c.Step < plain.Step {
			plain = c
		}
	}
	e := s.entry(plain, string(Program))
	e.Synthesised, e.Shares, e.Pass = program, nil, s.pass(p)
	e.Scale = handicap * program.Step / program.Proportional.Step
	e.Step *= e.Scale
	return e
}
