package rubick

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
)

// cycle is one decision in the making. It starts from what the jobs hold.
type cycle struct {
	*paper.Draft
	members []*member // as State.Jobs

	// These two are forgotten at every change.
	givers  [][]ranked // the jobs that have more than their minimum, by type, flattest first
	refused map[attempt]bool
}

// ranked is a job with the speedup that it would gain or lose for each unit of resources.
type ranked struct {
	*member
	slope slope
}

// attempt stands for all the tries by like waiting jobs at one point.
type attempt struct {
	to     *point
	forced bool
}

func newCycle(state *sched.State) *cycle {
	c := &cycle{Draft: paper.NewDraft(state, lease), members: make([]*member, len(state.Jobs)), refused: map[attempt]bool{}}
	curveOf := paper.OncePerShape(func(job *sched.Job) *curve { return newCurve(state, job) })
	members := make([]member, len(state.Jobs))
	for i := range state.Jobs {
		job := &state.Jobs[i]
		members[i] = member{Job: job, curve: curveOf(job), index: i}
		c.members[i] = &members[i]
		if job.Current.Held() {
			c.Set(i, job.Current)
			members[i].at = c.locate(&members[i])
		}
	}
	return c
}

// locate returns what the draft gives a job, with its speed on those very nodes.
func (c *cycle) locate(m *member) point {
	a := c.Holding(m.index)
	if !a.Held() {
		return point{}
	}
	p := point{kind: c.Cluster.Nodes[a.Shares[0].Node].Type, gpus: a.GPUs(), cpus: a.GPUs() * a.PerGPU.CPUs}
	if step, ok := m.Menu.Step(c.Cluster, a); ok {
		p.speedup = m.speedup(step)
	}
	return p
}

// secure gives a waiting job the least that it can run on, whatever the slopes.
func (c *cycle) secure(m *member) bool {
	points := slices.Clone(m.points)
	slices.SortStableFunc(points, func(a, b *point) int { return cmp.Or(a.gpus-b.gpus, a.cpus-b.cpus, cmp.Compare(b.speedup, a.speedup)) })
	return slices.ContainsFunc(points, func(to *point) bool { return c.take(m, to, true) })
}

// take moves a job to a point, if what is free and what flatter jobs can give is enough. If forced, steeper jobs give too.
func (c *cycle) take(m *member, to *point, forced bool) bool {
	waiting := m.at.gpus == 0
	if waiting && c.refused[attempt{to, forced}] {
		return false
	}
	options := paper.Good(to.options)
	victims, room := c.victims(m, to, forced)
	if room >= to.gpus && c.shift(m, options, victims, forced) {
		return true
	}
	// A protected victim may have had nowhere to shrink to.
	preemptible := slices.DeleteFunc(slices.Clone(victims), func(i int) bool { return c.members[i].protected })
	if room >= to.gpus && len(preemptible) < len(victims) && c.shift(m, options, preemptible, forced) {
		return true
	}
	if waiting {
		c.refused[attempt{to, forced}] = true
	}
	return false
}

// victims lists the jobs that may give to a taker, flattest first, and counts the GPUs within its reach.
func (c *cycle) victims(m *member, to *point, forced bool) (victims []int, room int) {
	room = c.Ledger.Free(to.kind)
	if m.at.kind == to.kind {
		room += m.at.gpus
	}
	rise := between(&m.at, to)
	for _, g := range c.giversOn(to.kind) {
		if !forced && g.slope.compare(rise) >= 0 {
			break
		}
		if g.member != m && (!c.Fixed(g.index) || forced && m.minimum != nil) {
			victims = append(victims, g.index)
			room += g.at.gpus
		}
	}
	return victims, room
}

func (c *cycle) giversOn(kind int) []ranked {
	if c.givers == nil {
		c.givers = make([][]ranked, len(c.Cluster.Types))
		for _, m := range c.members {
			if m.at.gpus == 0 || m.Pinned() {
				continue
			}
			if slopeDown, ok := m.slopeDown(); ok {
				c.givers[m.at.kind] = append(c.givers[m.at.kind], ranked{m, slopeDown})
			}
		}
		for _, givers := range c.givers {
			slices.SortFunc(givers, func(a, b ranked) int { return cmp.Or(a.slope.compare(b.slope), b.index-a.index) })
		}
	}
	return c.givers[kind]
}

// slopeDown returns the flattest slope down from what a job holds, if it is above its minimum.
func (m *member) slopeDown() (flattest slope, ok bool) {
	flattest.gpu = math.Inf(1)
	if !m.protected {
		flattest, ok = between(&point{kind: m.at.kind}, &m.at), true
	}
	for _, lower := range m.points {
		if lower.within(&m.at) && !m.at.within(lower) {
			if s := between(lower, &m.at); s.compare(flattest) < 0 {
				flattest, ok = s, true
			}
		}
	}
	return flattest, ok
}

// shift places a job at the victims' expense, and shrinks them into what is left. It changes nothing
// if a protected job would be preempted or, unless forced, if the summed speedup would not rise.
func (c *cycle) shift(m *member, options []*sched.Option, victims []int, forced bool) bool {
	var moved []int
	done := c.Try(func() bool {
		c.Set(m.index, sched.Allocation{})
		displaced, ok := c.Displace(m.index, options, victims)
		speedup := c.locate(m).speedup
		if !ok || speedup < leastStepUp*m.at.speedup {
			return false
		}
		gain := speedup - leastStepUp*m.at.speedup
		for _, i := range displaced {
			victim := c.members[i]
			if !c.shrink(victim) && victim.protected {
				return false
			}
			gain += c.locate(victim).speedup - victim.at.speedup
		}
		moved = append(append(moved, m.index), displaced...)
		return forced || gain > 0
	})
	if done {
		for _, i := range moved {
			c.members[i].at = c.locate(c.members[i])
		}
		c.givers = nil
		clear(c.refused)
	}
	return done
}

// shrink gives a displaced job the fastest plan that fits in what is free and in what it had.
func (c *cycle) shrink(m *member) bool {
	var options []*sched.Option
	for _, p := range m.points {
		if p.gpus <= m.at.gpus && p.gpus <= c.Ledger.Free(p.kind) {
			options = append(options, p.options...)
		}
	}
	paper.SortFastestFirst(options)
	return c.Place(m.index, options)
}
