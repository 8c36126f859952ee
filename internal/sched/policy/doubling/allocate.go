package doubling

import (
	"cmp"
	"container/heap"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// rung is a size at which a job may run.
type rung struct {
	*sched.Size
	left units.Seconds // with the restart, unless the job holds it now
	held bool
}

// climber is a job on its way up its sizes.
type climber struct {
	index int
	rungs []rung // by type and then GPUs
	at    *rung  // nil if it waits

	next *rung
	gain float64 // the time that next saves for each GPU that it adds
}

// fewest returns the job's least GPU count.
func (c *climber) fewest() int {
	return slices.MinFunc(c.rungs, func(a, b rung) int { return a.GPUs - b.GPUs }).GPUs
}

// least reports whether a rung is the job's first on its type.
func (c *climber) least(r int) bool { return r == 0 || c.rungs[r-1].Type != c.rungs[r].Type }

// enter gives a job its least size: on the type that it runs on, or else where it ends soonest.
func (c *climber) enter(budget *paper.Budget) {
	held := slices.IndexFunc(c.rungs, func(r rung) bool { return r.held })
	for r := range c.rungs {
		first := &c.rungs[r]
		if !c.least(r) || !budget.Affords(first.Size) {
			continue
		}
		if held >= 0 && first.Type == c.rungs[held].Type {
			c.at = first
			break
		}
		if c.at == nil || cmp.Or(first.GPUs-c.at.GPUs, cmp.Compare(first.left, c.at.left)) < 0 {
			c.at = first
		}
	}
	if c.at != nil {
		budget.Trade(nil, c.at.Size)
	}
}

// look finds the job's best step that has room: to double, to go back to what it holds or, if
// allowed, to change type.
func (c *climber) look(budget *paper.Budget, retype bool) bool {
	c.next, c.gain = nil, 0
	for r := range c.rungs {
		to := &c.rungs[r]
		added := to.GPUs
		if to.Type == c.at.Type {
			added -= c.at.GPUs
		} else if !retype {
			continue
		}
		if added <= 0 || added > budget.Free[to.Type] || to.GPUs > 2*c.at.GPUs && !to.held && !c.least(r) {
			continue
		}
		if gain := float64(c.at.left-to.left) / float64(added); gain > c.gain && budget.Placeable(to.Size) {
			c.next, c.gain = to, gain
		}
	}
	return c.next != nil
}

// allocate gives every job its least size, the smallest first so that as many run as can, and then
// doubles. Changes of type come last, into GPUs that no doubling wants.
func allocate(climbers []*climber, budget *paper.Budget) {
	slices.SortStableFunc(climbers, func(a, b *climber) int { return a.fewest() - b.fewest() })
	for _, c := range climbers {
		c.enter(budget)
	}
	climb(climbers, budget, false)
	for climb(climbers, budget, true) {
		continue
	}
}

// climb takes the step with the greatest gain until none that has room gains anything. It reports
// whether it took any, as a change of type frees GPUs that jobs which had stopped may want.
func climb(climbers []*climber, budget *paper.Budget, retype bool) (climbed bool) {
	var queue byGain
	for _, c := range climbers {
		if c.at != nil && c.look(budget, retype) {
			queue = append(queue, c)
		}
	}
	heap.Init(&queue)
	for len(queue) > 0 {
		c := queue[0]
		if promised := c.gain; c.look(budget, retype) && c.gain >= promised {
			budget.Trade(c.at.Size, c.next.Size)
			c.at, climbed = c.next, true
			c.look(budget, retype)
		}
		if c.next == nil {
			heap.Pop(&queue)
		} else {
			heap.Fix(&queue, 0)
		}
	}
	return climbed
}

// byGain is a heap with the greatest gain, and then the earliest arrival, on top.
type byGain []*climber

func (q byGain) Len() int { return len(q) }

func (q byGain) Less(a, b int) bool {
	return q[a].gain > q[b].gain || q[a].gain == q[b].gain && q[a].index < q[b].index
}

func (q byGain) Swap(a, b int) { q[a], q[b] = q[b], q[a] }

func (q *byGain) Push(c any) { *q = append(*q, c.(*climber)) }

func (q *byGain) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
