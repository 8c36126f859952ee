// Package doubling gives every job one worker, and then doubles whichever saves the most time for
// each added GPU (Capes et al., arXiv 1908.08082). Doubling steps over sizes at which all-reduce is slow.
package doubling

import (
	"cmp"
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
	var growing []*elasticJob
	for _, i := range draft.Movable {
		job := &state.Jobs[i]
		if e := p.explorations[job.ID]; e.exploring() {
			budget.Sizes[i] = e.trial(draft, i, budget)
		} else {
			growing = append(growing, &elasticJob{index: i, sizes: timedSizes(state, job, e)})
		}
	}
	allocate(growing, budget)
	draft.ArrangeSizes(budget.Sizes)
	for _, i := range draft.Movable {
		job := &state.Jobs[i]
		if !draft.Holding(i).Held() && (budget.Sizes[i] != nil || !p.explorations[job.ID].exploring()) {
			draft.Backfill(i, slices.Values(powersOfTwo(job)))
		}
	}
	return draft.Decision(sched.BestValue)
}

// observe brings the explorations up to date, and forgets those of jobs that have ended.
func (p *Policy) observe(state *sched.State) {
	explorations := make(map[int]*exploration, len(state.Jobs))
	for i := range state.Jobs {
		job := &state.Jobs[i]
		explorations[job.ID] = cmp.Or(p.explorations[job.ID], &exploration{kind: undecided})
		explorations[job.ID].observe(state, job)
	}
	p.explorations = explorations
}

func powersOfTwo(job *sched.Job) []*sched.Size { return paper.Reshapes(job, paper.PowerOfTwo) }

func timedSizes(state *sched.State, job *sched.Job, explored *exploration) []timedSize {
	sizes, steps := powersOfTwo(job), units.Seconds(job.StepsLeft())
	timed := make([]timedSize, len(sizes))
	for r, size := range sizes {
		held := paper.RunsAt(state.Cluster, job, size)
		timed[r] = timedSize{size, paper.Delay(job, held) + steps*explored.step(size), held}
	}
	return timed
}
