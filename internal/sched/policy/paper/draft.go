// Package paper has what the policies from the literature share: a decision under construction,
// the placing of chosen sizes on nodes, rounds, and a solver for linear programs tied by capacity.
package paper

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Draft is a decision under construction, whose changes can be undone.
type Draft struct {
	*sched.State
	// Ledger has what the draft leaves free.
	Ledger *sched.Ledger
	// Movable lists the jobs that are not fixed, in order of arrival.
	Movable []int

	assignments []sched.Assignment
	fixed       []bool
	journal     []change
	revisit     units.Seconds
}

type change struct {
	job    int
	before sched.Allocation
}

// NewDraft starts with nothing handed out but the GPUs of jobs that are fixed in place: those that
// are pinned, and those that started less than lease times their restart ago.
func NewDraft(state *sched.State, lease float64) *Draft {
	d := &Draft{
		State: state, Ledger: sched.NewLedger(state.Cluster), Movable: make([]int, 0, len(state.Jobs)),
		assignments: make([]sched.Assignment, len(state.Jobs)), fixed: make([]bool, len(state.Jobs)),
	}
	for i := range state.Jobs {
		job := &state.Jobs[i]
		until := max(state.Now+job.Warmup, job.Since+units.Seconds(lease)*job.Restart)
		switch {
		case job.Pinned():
			d.fix(i, sched.Pinned)
		case job.Current.Held() && lease > 0 && until > state.Now:
			d.fix(i, sched.Settled)
			d.RevisitBy(until)
		default:
			d.Movable = append(d.Movable, i)
		}
	}
	return d
}

func (d *Draft) fix(i int, cause sched.Cause) {
	d.Set(i, d.Jobs[i].Current)
	d.fixed[i] = true
	d.Explain(i, sched.Reason{Cause: cause})
}

// Fixed reports whether a job has to stay where it is.
func (d *Draft) Fixed(i int) bool { return d.fixed[i] }

// Holding returns what the draft gives a job so far.
func (d *Draft) Holding(i int) sched.Allocation { return d.assignments[i].Allocation }

// Set replaces what a job holds. The new allocation must fit once the old is released.
func (d *Draft) Set(i int, a sched.Allocation) {
	d.journal = append(d.journal, change{i, d.Holding(i)})
	d.swap(i, a)
}

func (d *Draft) swap(i int, a sched.Allocation) {
	d.Ledger.Release(d.Holding(i))
	d.Ledger.Take(a)
	d.assignments[i].Allocation = a
}

// Try keeps the changes that attempt makes if it reports success, and otherwise undoes them.
func (d *Draft) Try(attempt func() bool) bool {
	mark := len(d.journal)
	if attempt() {
		return true
	}
	for _, c := range slices.Backward(d.journal[mark:]) {
		d.swap(c.job, c.before)
	}
	d.journal = d.journal[:mark]
	return false
}

// Explain gives a job a reason in place of the general one, if it ends up with GPUs.
func (d *Draft) Explain(i int, reason sched.Reason) { d.assignments[i].Reason = reason }

// RevisitBy asks for another decision no later than a time, unless that time has come.
func (d *Draft) RevisitBy(at units.Seconds) { d.revisit = sched.Earliest(d.Now, d.revisit, at) }

// Decision ends the draft. Cause is the reason of the jobs that run and have no other.
func (d *Draft) Decision(cause sched.Cause) sched.Decision {
	gainers := d.gainers()
	for i := range d.Jobs {
		job, next := &d.Jobs[i], &d.assignments[i]
		switch {
		case !next.Held():
			next.Reason = sched.Reason{Cause: sched.NoRoom}
		case next.Reason.Cause != "":
		case cause == sched.BestValue && d.holdsFastest(i):
			next.Reason.Cause = sched.Fastest
		default:
			next.Reason.Cause = cause
		}
		if next.GPUs() >= job.Current.GPUs() {
			continue
		}
		for _, share := range job.Current.Shares {
			if rival := gainers[share.Node]; rival != nil && rival != job {
				next.Reason = sched.Reason{Cause: sched.Yielded}.Against(rival)
			}
		}
	}
	return sched.Decision{Assignments: d.assignments, Revisit: d.revisit}
}

// gainers has, for each node, a job that the draft gives more of it.
func (d *Draft) gainers() []*sched.Job {
	byNode := make([]*sched.Job, len(d.Cluster.Nodes))
	for i := range d.Jobs {
		for _, share := range d.Holding(i).Shares {
			if share.GPUs > d.Jobs[i].Current.On(share.Node) {
				byNode[share.Node] = &d.Jobs[i]
			}
		}
	}
	return byNode
}

func (d *Draft) holdsFastest(i int) bool {
	menu := d.Jobs[i].Menu
	step, ok := menu.Step(d.Cluster, d.Holding(i))
	return ok && step <= menu.Options[0].Step
}
