package plan

import (
	"fmt"
	"sync"

	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/shard"
)

// Cache remembers the best plan for each workload and shape of nodes, so that jobs which train the
// same model share the search. Its zero value is ready, and it is safe for concurrent use.
type Cache struct {
	plans    memo[Candidate]
	programs memo[*shard.Program]
}

type cacheKey struct {
	workload, question string
	profile            *cost.Profile
}

// memo forgets all that it holds when it is full.
type memo[V any] struct {
	mutex sync.Mutex
	found map[cacheKey]V
}

// get does not hold the lock while it finds, so two callers may both do the work.
func (m *memo[V]) get(key cacheKey, mostKept int, find func() V) V {
	m.mutex.Lock()
	value, ok := m.found[key]
	m.mutex.Unlock()
	if ok {
		return value
	}
	value = find()
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.found == nil || len(m.found) >= mostKept {
		m.found = map[cacheKey]V{}
	}
	m.found[key] = value
	return value
}

// remember returns what find does, which must depend only on the workload, the question and the hardware.
func (s *searcher) remember(question string, h cost.Hardware, find func() Candidate) Candidate {
	const mostKept = 1 << 15
	if s.Cache == nil {
		return find()
	}
	if s.workloadKey == "" {
		w := s.Workload
		w.Model.Name = ""
		s.workloadKey = fmt.Sprint(w)
	}
	return s.Cache.plans.get(cacheKey{s.workloadKey, fmt.Sprintf("%s %#v", question, h), s.Profile}, mostKept, find)
}

func (c *Cache) program(key cacheKey, find func() *shard.Program) *shard.Program {
	const mostKept = 128
	if c == nil {
		return find()
	}
	return c.programs.get(key, mostKept, find)
}
