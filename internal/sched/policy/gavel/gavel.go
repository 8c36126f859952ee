// Package gavel shares out time on each GPU type by a linear program, and follows the shares in
// rounds (Narayanan et al., OSDI 2020). Jobs keep the GPU count that they asked for.
package gavel

import (
	"cmp"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	round units.Seconds = 360
	// solveGap is the least time between two solutions of the program.
	solveGap units.Seconds = 1920
	// A turn lasts at least lease restarts, so that taking turns does not eat the time that it shares out.
	lease = 15
)

// Policy is heterogeneity-aware max-min fairness, or the least makespan under that objective.
type Policy struct {
	objective sched.Objective
	rounds    paper.Rounds

	accounts map[int]*account // by job ID
	// When time was last credited, when the program was last solved, and when it may be solved again.
	creditedAt, solvedAt, nextSolve units.Seconds
	// stale is set when the jobs or the capacity have changed since the program was solved.
	stale    bool
	capacity []float64 // the GPUs of each type that no pinned job holds
	types    []int     // fastest first
}

// account has a job's times on each type.
type account struct {
	share    []float64 // what the program allots; all 0 until it has been solved with the job
	received []float64 // since the program was solved
	deficit  []float64 // allotted but not received before that
	menu     *sched.Menu
}

// New returns the policy.
func New(settings sched.Settings) *Policy {
	return &Policy{
		objective: settings.Objective, rounds: paper.Rounds{Length: round, TakesTurns: true},
		accounts: map[int]*account{},
	}
}

// Propose implements sched.Policy.
func (p *Policy) Propose(state *sched.State) sched.Decision { return p.rounds.Propose(state, p.plan) }

func (p *Policy) plan(state *sched.State) sched.Decision {
	accounts := p.credit(state)
	if p.stale && state.Now >= p.nextSolve {
		p.solve(state, accounts)
	}
	draft := paper.NewDraft(state, lease)
	budget := draft.Budget()
	for _, kind := range p.types {
		for _, t := range queueFor(kind, draft, accounts, budget) {
			if budget.Affords(t.size) {
				budget.Give(t.job, t.size)
			}
		}
	}
	draft.ArrangeSizes(budget.Sizes)
	for _, i := range draft.Movable {
		draft.Backfill(i, paper.Requested(&state.Jobs[i]))
	}
	if p.stale {
		draft.RevisitBy(p.nextSolve)
	}
	return draft.Decision(sched.Turn)
}

// credit adds the time since the last round to what the jobs have received, and returns each job's account.
func (p *Policy) credit(state *sched.State) []*account {
	accounts, types := make([]*account, len(state.Jobs)), len(state.Cluster.Types)
	capacity := make([]float64, types)
	for _, node := range state.Cluster.Nodes {
		capacity[node.Type] += float64(node.GPUs)
	}
	for i := range state.Jobs {
		job := &state.Jobs[i]
		accounts[i] = p.accounts[job.ID]
		if accounts[i] == nil {
			accounts[i] = &account{share: make([]float64, types), received: make([]float64, types), deficit: make([]float64, types)}
			p.accounts[job.ID] = accounts[i]
		}
		if job.Current.Held() {
			accounts[i].received[state.Cluster.Nodes[job.Current.Shares[0].Node].Type] += float64(state.Now - p.creditedAt)
		}
		if job.Pinned() {
			floats.Sub(capacity, job.Current.ByType(state.Cluster))
		}
		p.stale = p.stale || accounts[i].menu != job.Menu
		accounts[i].menu = job.Menu
	}
	p.stale = p.stale || len(p.accounts) > len(accounts) || !slices.Equal(capacity, p.capacity)
	p.creditedAt = state.Now
	p.capacity = capacity
	return accounts
}

// turn is a job's place in the queue for one type.
type turn struct {
	job                      int
	size                     *sched.Size
	priority, deficit, share float64
}

// queueFor ranks the jobs that have no size yet by how far they are behind their share of a type.
func queueFor(kind int, draft *paper.Draft, accounts []*account, budget *paper.Budget) []turn {
	queue := make([]turn, 0, len(draft.Movable))
	for _, i := range draft.Movable {
		if budget.Sizes[i] != nil {
			continue
		}
		for size := range paper.Requested(&draft.Jobs[i]) {
			if size.Type == kind {
				a := accounts[i]
				priority := a.share[kind] / (a.received[kind] + float64(round/2))
				queue = append(queue, turn{i, size, priority, a.deficit[kind], a.share[kind]})
			}
		}
	}
	slices.SortFunc(queue, func(a, b turn) int {
		if a.priority != b.priority {
			return cmp.Compare(b.priority, a.priority)
		}
		return cmp.Or(cmp.Compare(b.deficit, a.deficit), cmp.Compare(b.share, a.share), a.job-b.job)
	})
	return queue
}
