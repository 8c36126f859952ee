// Package sia gives each job at most one configuration of GPU type and count in every round, by an
// integer program over normalised goodput (Jayaram Subramanya et al., SOSP 2023).
package sia

import (
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	round units.Seconds = 60
	// idlePenalty is the paper's lambda: the cost of leaving a job without GPUs.
	idlePenalty = 1.1
	// inertia breaks ties in favour of staying, where restarts are free.
	inertia = 1e-3
	// lease keeps a job in mid-restart on its GPUs.
	lease = 1
)

// Policy is Sia with the published fairness exponent, p = -0.5.
type Policy struct {
	rounds  paper.Rounds
	largest map[int]int // the most GPUs that each job has held, by ID
}

// New returns the policy.
func New() *Policy { return &Policy{rounds: paper.Rounds{Length: round}} }

// Propose implements sched.Policy.
func (p *Policy) Propose(state *sched.State) sched.Decision { return p.rounds.Propose(state, p.plan) }

func (p *Policy) plan(state *sched.State) sched.Decision {
	largest := make(map[int]int, len(state.Jobs))
	for i := range state.Jobs {
		job := &state.Jobs[i]
		largest[job.ID] = max(p.largest[job.ID], job.Current.GPUs())
	}
	p.largest = largest
	perNode := make([]int, len(state.Cluster.Types))
	for _, node := range state.Cluster.Nodes {
		perNode[node.Type] = max(perNode[node.Type], node.GPUs)
	}

	draft := paper.NewDraft(state, lease)
	budget := draft.Budget()
	rows, allowed := make([][]choice, len(draft.Movable)), make([][]*sched.Size, len(draft.Movable))
	for row, i := range draft.Movable {
		job := &state.Jobs[i]
		rows[row], allowed[row] = choices(state, job, configurations(job, perNode), largest[job.ID], budget)
	}
	for row, c := range solve(rows, budget.Free) {
		budget.Give(draft.Movable[row], c.size)
	}
	draft.ArrangeSizes(budget.Sizes)
	for row, i := range draft.Movable {
		draft.Backfill(i, slices.Values(allowed[row]))
	}
	return draft.Decision(sched.BestValue)
}

// configurations are powers of two within a node, and whole nodes.
func configurations(job *sched.Job, perNode []int) []*sched.Size {
	return paper.Reshapes(job, func(size *sched.Size) bool {
		node := max(1, perNode[size.Type])
		return size.GPUs%node == 0 || size.GPUs < node && paper.PowerOfTwo(size)
	})
}

// choices values the configurations that a job may take now. It starts at its least on any type, and
// then at most doubles the largest that it has held, or takes the next where there is a gap.
func choices(state *sched.State, job *sched.Job, sizes []*sched.Size, largest int, budget *paper.Budget) (row []choice, allowed []*sched.Size) {
	fewest, slowest := math.MaxInt, units.Seconds(0)
	for _, size := range sizes {
		fewest, slowest = min(fewest, size.GPUs), max(slowest, size.Step)
	}
	factor := restartFactor(state.Now-job.Submitted, job.Starts, job.Restart)
	row, allowed = make([]choice, 0, len(sizes)), make([]*sched.Size, 0, len(sizes))
	for s, size := range sizes {
		next := s == 0 || sizes[s-1].Type != size.Type || sizes[s-1].GPUs <= largest
		if !next && size.GPUs > 2*largest || !budget.Affords(size) {
			continue
		}
		goodput := float64(fewest) * float64(slowest/size.Step)
		if !paper.RunsAt(state.Cluster, job, size) {
			goodput *= factor * (1 - inertia)
		}
		row = append(row, choice{size, idlePenalty - 1/math.Sqrt(goodput)})
		allowed = append(allowed, size)
	}
	return slices.Clip(row), allowed
}

// restartFactor is the share of a job's life that would be useful after one more restart.
func restartFactor(age units.Seconds, starts int, restart units.Seconds) float64 {
	if starts == 0 || restart == 0 || age < restart {
		return 1
	}
	return float64(max(0, age-units.Seconds(starts-1)*restart) / (age + restart))
}
