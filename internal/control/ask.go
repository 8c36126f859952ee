package control

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// ask works out what to request, withdraw and keep for the target to be reached. It returns the request that each job waits for.
func (l *Loop) ask(goal *target, now units.Seconds) (awaits map[*task]backend.Request) {
	awaits = map[*task]backend.Request{}
	l.reserved, l.wants.Ask = nil, nil
	held, coming, needed := l.held(l.marks), make(holdings, len(l.cluster.Nodes)), map[string]bool{}
	requests, room := l.requests(), l.stock.Budget-l.stock.Spent
	for _, r := range requests {
		coming.add(sched.Allocation{Shares: goal.located[r.ID], PerGPU: r.PerGPU})
	}
	further := goal.beyondOwn(held)
	for _, i := range goal.order {
		t, meant := goal.tasks[i], goal.Assignments[i].Allocation
		lacks := held.cover(further[i])
		if !lacks.Held() {
			l.reserved = append(l.reserved, meant)
			continue
		}
		for _, r := range requests {
			if slices.ContainsFunc(goal.located[r.ID], func(s sched.Share) bool { return lacks.On(s.Node) > 0 }) {
				needed[r.ID], awaits[t] = true, r
			}
		}
		lacks = coming.cover(lacks)
		if !lacks.Held() {
			continue
		}
		// A job that has nothing asks for a whole gang, since no part of one should lie idle until the rest comes.
		if !goal.jobs[i].Current.Held() {
			if l.hasIdleLoan(t) {
				continue // it may start on that, or else it goes back first
			}
			lacks = meant
			if lacks.GPUs() > room || slices.ContainsFunc(requests, func(r backend.Request) bool { return r.Job == t.ID }) {
				lacks = goal.added[i]
			}
		}
		if lacks.Held() && lacks.GPUs() <= room && now >= t.askAfter {
			awaits[t], room = l.request(t, lacks, meant, now), room-lacks.GPUs()
			l.wants.Ask = append(l.wants.Ask, awaits[t])
		}
	}
	l.withdrawUnneeded(goal, needed, awaits)
	return awaits
}

// withdrawUnneeded adds to awaits the requests that stand only because their jobs still wait.
func (l *Loop) withdrawUnneeded(goal *target, needed map[string]bool, awaits map[*task]backend.Request) {
	for _, r := range l.requests() {
		i := slices.IndexFunc(goal.tasks, func(t *task) bool { return t.ID == r.Job })
		// A job that waits keeps its place in the lender's queue. Making another faster comes after starting it.
		switch waits := i >= 0 && !goal.jobs[i].Current.Held() && !goal.tasks[i].wanted.Held(); {
		case goal.located[r.ID] == nil || !waits && (!needed[r.ID] || goal.starved):
			l.wants.Return = append(l.wants.Return, r.ID)
		case waits && awaits[goal.tasks[i]].Job == 0:
			awaits[goal.tasks[i]] = r
		}
	}
}

func (l *Loop) hasIdleLoan(t *task) bool {
	return slices.ContainsFunc(l.stock.Loans, func(loan backend.Loan) bool { return loan.Idle && loan.Job == t.ID })
}

// beyondOwn takes from what is held the GPUs that each job has and is to keep, and returns the rest that is meant for each.
func (goal *target) beyondOwn(held holdings) []sched.Allocation {
	rest := make([]sched.Allocation, len(goal.jobs))
	for i, j := range goal.jobs {
		meant := goal.Assignments[i].Allocation
		rest[i].PerGPU = meant.PerGPU
		for _, share := range meant.Shares {
			own := min(share.GPUs, j.Current.On(share.Node))
			if taken := held.take(share.Node, own, meant.PerGPU); !j.Pinned() && taken < share.GPUs {
				rest[i].Shares = append(rest[i].Shares, sched.Share{Node: share.Node, GPUs: share.GPUs - taken})
			}
		}
	}
	return rest
}

// request names a node only where the GPUs are to join others on it. Elsewhere the lender's first choice is the soonest.
func (l *Loop) request(t *task, lacks, meant sched.Allocation, now units.Seconds) backend.Request {
	r := backend.Request{Job: t.ID, Name: t.Spec.Name, PerGPU: lacks.PerGPU, Grace: max(t.Grace(), t.Spec.Grace), Made: now, Idle: true}
	held := l.stock.Held()
	for _, share := range lacks.Shares {
		name := l.cluster.Nodes[share.Node].Name
		r.Shares = append(r.Shares, backend.Asked{Node: name, GPUs: share.GPUs, Exact: t.isWorking() && share.GPUs < meant.On(share.Node)})
		r.Idle = r.Idle && share.GPUs <= l.healthyGPUs(share.Node)-held[name].GPUs
	}
	return r
}
