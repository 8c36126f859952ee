// Package doubling gives every job one worker, and then doubles whichever saves the most time for
// each added GPU (Capes et al., arXiv 1908.08082). Doubling steps over sizes at which all-reduce is slow.
package doubling

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// Policy is the doubling heuristic.
type Policy struct {
	explores     bool
	explorations map[int]*exploration // by job ID, if it explores
}

// New returns the policy. It takes speeds from the jobs' menus, unless it is set to explore.
func New(settings sched.Settings) *Policy { return &Policy{explores: settings.Explore} }

// Propose implements sched.Policy.
func (p *Policy) Propose(state *sched.State) sched.Decision {
	if p.explores {
		p.observe(state)
	}
	draft := paper.NewDraft(state, 0)
	budget := draft.Budget()
	sizes := make([]*sched.Size, len(state.Jobs))
	var climbers []*climber
	for _, i := range draft.Movable() {
		job := &state.Jobs[i]
		if e := p.explorations[job.ID]; e.exploring() {
			sizes[i] = e.trial(draft, i, budget)
			continue
		}
		climbers = append(climbers, &climber{index: i, rungs: p.rungs(state, job)})
	}
	allocate(climbers, budget)
	for _, c := range climbers {
		if c.at != nil {
			sizes[c.index] = c.at.Size
		}
	}
	draft.ArrangeSizes(sizes)
	for _, i := range draft.Movable() {
		if job := &state.Jobs[i]; !draft.Holding(i).Held() && (sizes[i] != nil || !p.explorations[job.ID].exploring()) {
			draft.Backfill(i, slices.Values(ladder(job)))
		}
	}
	return draft.Decision(sched.BestValue)
}

// observe brings the explorations up to date, and forgets those of jobs that have ended.
func (p *Policy) observe(state *sched.State) {
	explorations := make(map[int]*exploration, len(state.Jobs))
	for i := range state.Jobs {
		job := &state.Jobs[i]
		explorations[job.ID] = p.explorations[job.ID]
		if explorations[job.ID] == nil {
			explorations[job.ID] = &exploration{kind: undecided}
		}
		explorations[job.ID].observe(state, job)
	}
	p.explorations = explorations
}

func ladder(job *sched.Job) []*sched.Size { return paper.Reshapes(job, paper.PowerOfTwo) }

func (p *Policy) rungs(state *sched.State, job *sched.Job) []rung {
	sizes, steps, explored := ladder(job), units.Seconds(job.StepsLeft()), p.explorations[job.ID]
	rungs := make([]rung, len(sizes))
	for r, size := range sizes {
		held := paper.RunsAt(state.Cluster, job, size)
		rungs[r] = rung{size, paper.Delay(job, held) + steps*explored.step(size), held}
	}
	return rungs
}
