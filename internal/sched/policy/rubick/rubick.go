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
		if m.at.gpus == 0 {
			c.RevisitBy(m.Since + p.maxWait)
		}
	}
	return c.Decision(sched.BestValue)
}

// keepGuarantees charges the guaranteed jobs that run to their quotas, and starts those that fit in what is left.
func (c *cycle) keepGuarantees() {
	guarantees, left := c.guarantees()
	for _, g := range guarantees {
		if g.Current.Held() && g.cost <= left[g.queue] {
			g.protected = true
			left[g.queue] -= g.cost
		}
	}
	for _, g := range guarantees {
		if g.Current.Held() {
			continue
		}
		g.protected = g.cost <= left[g.queue] && c.secure(g.member)
		g.barred = !g.protected
		if g.protected {
			left[g.queue] -= g.cost
			c.Explain(g.index, sched.Reason{Cause: sched.Entitled})
		}
	}
}

func (c *cycle) relieveStarving(maxWait units.Seconds) {
	for _, m := range c.members {
		starving := !m.Current.Held() && !m.barred && !m.protected && c.Now >= m.Since+maxWait
		if starving && c.secure(m) {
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
	var order []ranked
	for _, m := range c.members {
		if m.barred || !c.mayReconfigure(m) {
			continue
		}
		if targets := m.targets(); len(targets) > 0 {
			order = append(order, ranked{m, between(&m.at, targets[0])})
		}
	}
	slices.SortFunc(order, func(a, b ranked) int { return cmp.Or(b.slope.compare(a.slope), a.index-b.index) })
	for _, r := range order {
		for slices.ContainsFunc(r.targets(), func(to *point) bool { return c.take(r.member, to, false) }) {
			continue
		}
	}
}

// targets lists the points above the job's own, steepest first.
func (m *member) targets() (above []*point) {
	for _, p := range m.points {
		if p.speedup >= leastStepUp*m.at.speedup {
			above = append(above, p)
		}
	}
	slices.SortStableFunc(above, func(a, b *point) int { return between(&m.at, b).compare(between(&m.at, a)) })
	return above
}
