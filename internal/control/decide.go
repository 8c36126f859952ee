package control

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// decide asks the policy what is wanted, if anything has changed since it was last asked.
func (l *Loop) decide() error {
	now, began := l.Clock(), time.Now()
	if due := l.revisit > 0 && now >= l.revisit; !l.stale && !due {
		return l.undecided
	}
	state, enlisted := l.state(now)
	l.displace(state, enlisted)
	decision, enlisted, awaits, err := l.deliberate(state, enlisted)
	l.stale, l.undecided = false, err
	if err != nil {
		const retryAfter = 5
		l.policy, l.revisit = nil, now+retryAfter
		return err
	}
	l.revisit, l.ended, l.standings = decision.Revisit, nil, make(map[int64]Standing, len(l.tasks))
	guessed, unplaced := map[string]bool{}, l.unplaced()
	for _, t := range l.tasks {
		if !t.enlisted {
			l.standings[t.ID] = t.sidelined(now)
		} else if t.SpeedBasis() == job.Guessed {
			guessed[t.Spec.Name] = true
		}
	}
	for i, t := range enlisted {
		before, next := t.wanted, decision.Assignments[i]
		// The times of jobs whose speed is neither modelled nor measured mean nothing to a user.
		if t.SpeedBasis() == job.Guessed {
			next.Reason.Before, next.Reason.After = 0, 0
		}
		if guessed[next.Reason.Rival] {
			next.Reason.RivalLeft = 0
		}
		if _, waits := awaits[t]; waits && !next.Held() {
			next.Reason = sched.Reason{Cause: job.InLine}
		} else if !next.Held() {
			next.Reason = cmp.Or(sched.Reason{Cause: unplaced(state.Jobs[i].Menu)}, next.Reason)
		}
		l.standings[t.ID] = Standing{Reason: next.Reason}
		if first := before.Reason.Cause == ""; first || !next.Keeps(before.Allocation, before.Copies) {
			t.wanted = next
			l.OnEvent(Event{
				Kind: Decided, Job: t.Record, Reason: next.Reason,
				From: l.shape(t, before.Allocation), To: l.shape(t, next.Allocation), Copies: len(next.Copies),
			})
		}
	}
	l.notePending(awaits, now)
	l.revision++
	l.OnEvent(Event{Kind: Deliberated, Took: time.Since(began)})
	return nil
}

// deliberate returns the decision and the tasks that it is about. With a lender, it also returns the request that each waits for.
func (l *Loop) deliberate(state *sched.State, tasks []*task) (decision sched.Decision, _ []*task, awaits map[*task]backend.Request, err error) {
	live := func() sched.Policy {
		if l.policy == nil {
			l.policy = l.NewPolicy()
		}
		return l.policy
	}
	if l.lender == nil {
		decision, err = decideSafely(live, state)
		return decision, tasks, nil, err
	}
	goal, err := l.chooseTarget(*state, tasks)
	if err != nil {
		return decision, nil, nil, err
	}
	awaits = l.ask(goal, state.Now)
	// No job is shrunk for one whose own GPUs are about to come.
	tasks = keepJobs(state, tasks, func(t *task) bool {
		return !awaits[t].Idle || state.Now >= awaits[t].Made+grantPatience || t.hasWorkers() || t.wanted.Held()
	})
	decision, err = decideSafely(live, state)
	decision.Revisit = earliest(state.Now, decision.Revisit, goal.Revisit, l.revisitFor(state.Now))
	return decision, tasks, awaits, err
}

// state returns what the policy is to see, and the task of each of its jobs.
func (l *Loop) state(now units.Seconds) (*sched.State, []*task) {
	enlisted := slices.DeleteFunc(slices.Clone(l.tasks), func(t *task) bool { return !t.enlisted })
	slices.SortStableFunc(enlisted, func(a, b *task) int { return cmp.Compare(a.Arrives, b.Arrives) })
	state := &sched.State{Now: now, Quotas: sched.Quotas{Queues: l.Queues, Worth: l.worth}, Ended: l.ended, Jobs: make([]sched.Job, len(enlisted))}
	for i, t := range enlisted {
		state.Jobs[i] = l.belief(t, now)
	}
	state.Use(l.usable)
	return state, enlisted
}

// displace stops the latest of the jobs that can resume, until what is left fits the nodes as they now are.
func (l *Loop) displace(state *sched.State, enlisted []*task) {
	ledger := sched.NewLedger(state.Cluster)
	for i := range state.Jobs {
		if believed := &state.Jobs[i]; believed.Pinned() {
			ledger.Take(believed.Current)
		}
	}
	for i, t := range enlisted {
		believed := &state.Jobs[i]
		if believed.Pinned() || !believed.Current.Held() {
			continue
		}
		var kept []sched.Allocation
		for _, a := range believed.Gangs() {
			if ledger.Fits(a) {
				ledger.Take(a)
				kept = append(kept, a)
			}
		}
		if len(kept) > len(believed.Copies) {
			continue
		}
		for _, g := range t.working() {
			if !slices.ContainsFunc(kept, g.held.Equal) {
				l.stop(t, g, t.Grace(), sched.Reason{Cause: job.Displaced})
			}
		}
		t.wantWhatIsHeld()
		*believed = l.belief(t, state.Now)
	}
}

// decideSafely keeps a fault in a policy from ending the process, which would only meet it again on restarting.
func decideSafely(policy func() sched.Policy, state *sched.State) (decision sched.Decision, err error) {
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("the policy failed: %v", fault)
		}
	}()
	if len(state.Jobs) == 0 && len(state.Cluster.Nodes) == 0 {
		return decision, nil
	}
	return sched.Decide(policy(), state)
}

func (l *Loop) shape(t *task, a sched.Allocation) plan.Shape {
	if i := slices.IndexFunc(t.gangs, func(g *gang) bool { return g.held.Equal(a) }); i >= 0 {
		return t.gangs[i].Shape
	}
	entry, _ := t.menu.find(l.cluster, a)
	return entry.Shape
}
