// Package rubick chooses each job's resources and plan together, moving GPUs and CPUs from jobs
// whose speed depends on them least to those where it depends most (Zhang et al., MLSys 2025).
package rubick

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	// leastUseful is the share of a job's time that reconfigurations must leave to training.
	leastUseful = 0.97
	// defaultMaxWait is how long a best-effort job queues before it goes with the guaranteed ones.
	defaultMaxWait units.Seconds = 12 * 3600
	// A job that has just started keeps its GPUs for lease restarts, unless a guarantee needs them.
	lease = 2
)

// Policy is Rubick.
type Policy struct{ maxWait units.Seconds }

// New returns the policy.
func New(settings sched.Settings) Policy { return Policy{cmp.Or(settings.MaxWait, defaultMaxWait)} }

// Propose gives guaranteed and starving jobs their minimum, and then lets every job grow, steepest slope first.
func (p Policy) Propose(state *sched.State) sched.Decision {
	c := newCycle(state)
	c.keepGuarantees()
	c.relieveStarving(p.maxWait)
	c.grow()
	for _, m := range c.members {
		if starves := m.Since + p.maxWait; m.at.gpus == 0 && starves > state.Now {
			c.RevisitBy(starves)
		}
	}
	return c.Decision(sched.BestValue)
}

// keepGuarantees charges the guaranteed jobs that run to their quotas, and starts those that fit in what is left.
func (c *cycle) keepGuarantees() {
	quotas := newQuotas(c.State)
	for _, m := range c.members {
		m.protected = m.Current.Held() && quotas.charge(m)
	}
	for _, m := range c.members {
		if m.Current.Held() || !quotas.covers(m) {
			continue
		}
		if quotas.allows(m) && c.secure(m) {
			m.protected = quotas.charge(m)
			c.Explain(m.index, sched.Reason{Cause: sched.Entitled})
		}
		m.barred = !m.protected
	}
}

func (c *cycle) relieveStarving(maxWait units.Seconds) {
	for _, m := range c.members {
		if starving := !m.Current.Held() && !m.barred && !m.protected && c.Now >= m.Since+maxWait; starving && c.secure(m) {
			m.protected = true
			c.Explain(m.index, sched.Reason{Cause: sched.Overdue})
		}
	}
}

// member is a job and where the cycle has put it on its curve.
type member struct {
	*sched.Job
	*curve
	index int
	at    point // what it holds
	// A protected job is never preempted, and a barred one waits for room in its quota or the cluster.
	protected, barred bool
}

// mayReconfigure reports whether restarts so far have left enough of the job's time to training.
// One that is waiting, or has been moved already in this cycle, loses nothing by a change.
func (c *cycle) mayReconfigure(m *member) bool {
	if !m.Current.Held() || !c.Holding(m.index).Equal(m.Current) {
		return true
	}
	return !c.Fixed(m.index) && units.Seconds(m.Starts-1)*m.Restart <= (1-leastUseful)*m.Ran
}

// grow takes the jobs steepest first, and moves each up its curve for as long as that pays.
func (c *cycle) grow() {
	type rise struct {
		*member
		slope slope
	}
	var order []rise
	for _, m := range c.members {
		if m.barred || !c.mayReconfigure(m) {
			continue
		}
		if targets := m.targets(); len(targets) > 0 {
			order = append(order, rise{m, between(&m.at, targets[0])})
		}
	}
	slices.SortFunc(order, func(a, b rise) int { return cmp.Or(b.slope.compare(a.slope), a.index-b.index) })
	for _, r := range order {
		for slices.ContainsFunc(r.targets(), func(to *point) bool { return c.raise(r.member, to) }) {
			continue
		}
	}
}

// targets lists the points above the job's own, steepest first.
func (m *member) targets() (above []*point) {
	for at := range m.points {
		if m.points[at].speedup >= leastStepUp*m.at.speedup {
			above = append(above, &m.points[at])
		}
	}
	slices.SortStableFunc(above, func(a, b *point) int { return between(&m.at, b).compare(between(&m.at, a)) })
	return above
}
