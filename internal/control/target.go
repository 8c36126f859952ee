package control

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// grantPatience is how long a lender may take over GPUs that are idle. Slurm's backfill runs every 30 s.
const grantPatience units.Seconds = 60

// target is what the policy would decide if the lender granted all that the budget allows.
type target struct {
	*selection
	sched.Decision
	jobs  []sched.Job
	tasks []*task // one for each job
	// order has the jobs' indices by their claim to the budget.
	order []int
	// located has, by ID, where the requests that are part of the selection stand in it.
	located map[string][]sched.Share
	// selected has a gang for each waiting job that there is room for, by index, and added those that are not held.
	selected, added map[int]sched.Allocation
	// starved is set if a job could run only once some of the budget is free.
	starved bool
}

// chooseTarget asks a copy of the policy, so that nothing is requested that the policy would leave unused.
func (l *Loop) chooseTarget(state sched.State, tasks []*task) (goal *target, err error) {
	// A job that may not ask just now would only keep others from asking.
	tasks = keepJobs(&state, tasks, func(t *task) bool { return t.wanted.Held() || state.Now >= t.askAfter })
	policy := l.NewPolicy
	if live, ok := l.policy.(sched.Cloner); ok {
		policy = live.Clone
	}
	// Some policies run only what a job requests, and so pass over a smaller gang that is sooner had.
	for _, asRequested := range []bool{false, true} {
		goal = l.selectGPUs(&state, tasks, asRequested)
		imagined := state
		imagined.Use(goal.all.within(l.cluster))
		if goal.Decision, err = decideSafely(policy, &imagined); err != nil || !goal.passedOver() {
			break
		}
	}
	return goal, err
}

// keepJobs cuts a state down to the jobs of some of its tasks, and returns those.
func keepJobs(state *sched.State, tasks []*task, keep func(*task) bool) (kept []*task) {
	var jobs []sched.Job
	for i, t := range tasks {
		if keep(t) {
			jobs, kept = append(jobs, state.Jobs[i]), append(kept, t)
		}
	}
	state.Jobs = jobs
	return kept
}

// passedOver reports whether a job is left waiting beside the GPUs that were selected for it.
func (goal *target) passedOver() bool {
	for i, a := range goal.selected {
		used := slices.ContainsFunc(goal.Assignments, func(other sched.Assignment) bool { return other.On(a.Shares[0].Node) > 0 })
		if !used && !goal.Assignments[i].Held() {
			return true
		}
	}
	return false
}

// selectGPUs spends the budget on the jobs that wait, in order, and then on making others faster.
func (l *Loop) selectGPUs(state *sched.State, tasks []*task, asRequested bool) *target {
	goal := &target{selection: l.selectHeld(), jobs: state.Jobs, tasks: tasks, located: map[string][]sched.Share{}, selected: map[int]sched.Allocation{}, added: map[int]sched.Allocation{}}
	for i, j := range state.Jobs {
		goal.order = append(goal.order, i)
		for _, a := range j.Gangs() {
			goal.spare.cover(a)
		}
	}
	slices.SortStableFunc(goal.order, func(a, b int) int { return cmp.Compare(goal.jobs[b].Priority, goal.jobs[a].Priority) })
	options := func(i int) []sched.Option { return l.askable(&goal.jobs[i], tasks[i], asRequested) }
	served := l.selectRequested(goal, state.Now, options)
	obtainable, looked := sched.Placeable(l.obtainable()), 0
	for _, i := range goal.order {
		j := &goal.jobs[i]
		if j.Current.Held() || served[tasks[i].ID] || !obtainable(j.Menu) {
			continue
		}
		looked++
		if looked > l.stock.Budget {
			break // no more than that could run
		}
		a, added := goal.forStart(options(i))
		if a.Held() {
			goal.selected[i] = a
		}
		if added {
			goal.added[i] = a
		}
		goal.starved = !a.Held() && !sched.Placeable(goal.all.within(l.cluster))(j.Menu)
		if goal.starved {
			return goal // later jobs must not take what it waits for
		}
	}
	for _, i := range goal.order {
		if j := &goal.jobs[i]; j.Current.Held() && j.Resumable && !served[tasks[i].ID] && state.Now >= tasks[i].askAfter && goal.room > 0 {
			goal.forGrowth(j, options(i))
		}
	}
	return goal
}

// askable returns the options that GPUs may be asked for, fastest first. After a refusal, a smaller request may be within the lender's limits.
func (l *Loop) askable(j *sched.Job, t *task, asRequested bool) []sched.Option {
	options := slices.DeleteFunc(slices.Clone(j.Menu.Options), func(o sched.Option) bool { return asRequested && !j.Request.Matches(l.cluster, &o) })
	if t.refusedGPUs == 0 || len(options) == 0 {
		return options
	}
	most := halved(options, j.Current.GPUs(), t.refusedGPUs)
	return slices.DeleteFunc(options, func(o sched.Option) bool { return o.Layout.GPUs() > most })
}

// selectRequested adds what has been asked for, and returns the jobs that this was for.
// A job that is kept waiting may try once for other GPUs that are idle, without losing its place in the lender's queue.
func (l *Loop) selectRequested(goal *target, now units.Seconds, options func(int) []sched.Option) (served map[int64]bool) {
	served = map[int64]bool{}
	requests := l.requests()
	for _, r := range requests {
		served[r.Job] = true
		only := !slices.ContainsFunc(requests, func(other backend.Request) bool { return other.Job == r.Job && other.ID != r.ID })
		i := slices.IndexFunc(goal.tasks, func(t *task) bool { return t.ID == r.Job })
		if i >= 0 && only && now >= r.Made+grantPatience && !goal.tasks[i].hasWorkers() {
			if a, added := goal.reserve(options(i), source{more: goal.idle}); added {
				goal.selected[i], goal.added[i], goal.located[r.ID] = a, a, []sched.Share{}
				continue
			}
		}
		goal.located[r.ID] = goal.locate(r, l.index)
		for _, share := range goal.located[r.ID] {
			goal.add(share.Node, share.GPUs, r.PerGPU)
			if i >= 0 && !goal.jobs[i].Current.Held() {
				goal.spare.take(share.Node, share.GPUs, r.PerGPU)
			}
		}
	}
	return served
}

// selectHeld starts a selection.
func (l *Loop) selectHeld() *selection {
	s := &selection{cluster: l.cluster, all: l.held(l.marks), room: max(0, l.stock.Budget-l.stock.Spent)}
	s.spare = slices.Clone(s.all)
	held := l.stock.Held()
	for n, node := range l.obtainable().Nodes {
		own := held[node.Name].GPUs
		s.open, s.idle = append(s.open, max(0, node.GPUs-own)), append(s.idle, max(0, min(node.GPUs, l.healthyGPUs(n))-own))
	}
	return s
}
