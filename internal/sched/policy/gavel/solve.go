package gavel

import (
	"cmp"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
)

// solve settles the accounts and allots new shares.
func (p *Policy) solve(state *sched.State, accounts []*account) {
	clear(p.accounts)
	for i, a := range accounts {
		p.accounts[state.Jobs[i].ID] = a
		for kind, share := range a.share {
			a.deficit[kind] += share*float64(state.Now-p.solvedAt) - a.received[kind]
		}
		clear(a.received)
		a.share = make([]float64, len(p.capacity))
	}
	claims := p.claims(state)
	p.types = fastestFirst(claims, len(p.capacity))
	waterFill(claims, p.capacity)
	p.solvedAt, p.nextSolve = state.Now, state.Now+solveGap
	p.stale = false
}

// claims has a row for each set of jobs that the program cannot tell apart. Their accounts all get the row's share.
func (p *Policy) claims(state *sched.State) (claims []claim) {
	type key struct {
		menu  *sched.Menu
		gpus  int
		steps float64
	}
	rows := map[key]int{}
	for i := range state.Jobs {
		job := &state.Jobs[i]
		if job.Pinned() {
			continue
		}
		k := key{menu: job.Menu, gpus: job.Request.GPUs}
		if p.objective == sched.Makespan {
			k.steps = job.StepsLeft()
		}
		row, seen := rows[k]
		if !seen {
			gains := p.gains(job)
			if gains == nil {
				continue
			}
			row = len(claims)
			rows[k] = row
			claims = append(claims, claim{gpus: float64(k.gpus), gains: gains, share: make([]float64, len(gains))})
		}
		claims[row].count++
		p.accounts[job.ID].share = claims[row].share
	}
	return claims
}

// gains scales a job's speed on each type by what it is owed: its work left for the least makespan,
// and otherwise its speed per GPU on an even slice of the cluster. It is nil if no type has room.
func (p *Policy) gains(job *sched.Job) []float64 {
	gains, onSlice := make([]float64, len(p.capacity)), 0.0
	for size := range paper.Requested(job) {
		if float64(size.GPUs) <= p.capacity[size.Type] {
			gains[size.Type] = float64(1 / size.Step)
			onSlice += gains[size.Type] * p.capacity[size.Type]
		}
	}
	if onSlice == 0 {
		return nil
	}
	owed := onSlice / floats.Sum(p.capacity) / float64(job.Request.GPUs)
	if p.objective == sched.Makespan {
		owed = job.StepsLeft()
	}
	for kind := range gains {
		gains[kind] /= owed
	}
	return gains
}

// fastestFirst orders the types by the jobs' speed on them, each relative to its best.
func fastestFirst(claims []claim, types int) []int {
	order, speed := make([]int, types), make([]float64, types)
	for kind := range order {
		order[kind] = kind
		for _, c := range claims {
			speed[kind] += c.count * c.gains[kind] / c.most()
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(speed[b], speed[a]) })
	return order
}
