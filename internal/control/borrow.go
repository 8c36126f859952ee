package control

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/store"
	"github.com/motley-scheduler/motley/internal/units"
)

// borrowing is the loop's state where GPUs are lent. The policy then decides twice. What runs follows from a decision
// on the GPUs that are held, so no job gives up its own for some that may never come. What is asked for follows from
// a decision on a selection of GPUs within the budget: the target.
type borrowing struct {
	lender backend.Lender // nil if the GPUs are the backend's own
	stock  backend.Stock
	// unsuitable has the IDs of the idle loans that no job is to start on.
	unsuitable []string
	// wants is the last decision's, less what has been passed on.
	wants backend.Wants
	// reserved is the part of the target that needs only GPUs that are held. A policy that works in rounds may start it later.
	reserved []sched.Allocation
}

// takeStock comes after the gangs have been observed, since their exits change it.
func (l *Loop) takeStock() {
	if l.lender == nil {
		return
	}
	stock := l.lender.Stock()
	var unsuitable []string
	for _, loan := range stock.Loans {
		if loan.Idle && !l.suits(loan) {
			unsuitable = append(unsuitable, loan.ID)
		}
	}
	if slices.Equal(unsuitable, l.unsuitable) && reflect.DeepEqual(stock, l.stock) {
		return
	}
	l.stock, l.unsuitable = stock, unsuitable
	l.recount()
	for _, r := range stock.Requests {
		if (r.Refused || r.Revoked) && !slices.Contains(l.wants.Return, r.ID) {
			l.wants.Return = append(l.wants.Return, r.ID)
			if t, err := l.task(r.Job); err == nil && t.enlisted {
				l.requestEnded(t, r)
			}
		}
	}
}

// suits reports whether an idle loan is better used than given back. It is not if it is too old for jobs that cannot
// resume, which should have a whole time limit before them, or if most of it would be paid for and left idle.
func (l *Loop) suits(loan backend.Loan) bool {
	size, demand, ownerLives, waits := 0, 0, false, map[bool]bool{}
	for _, holding := range loan.Nodes {
		size += holding.GPUs
	}
	for _, t := range l.tasks {
		if !t.enlisted {
			continue
		}
		working := t.working()
		underWay := !slices.ContainsFunc(working, func(g *gang) bool { return g.held.Equal(t.wanted.Allocation) })
		if underWay && t.Resumable() && slices.ContainsFunc(t.wanted.Shares, func(s sched.Share) bool { return loan.Nodes[l.cluster.Nodes[s.Node].Name].GPUs > 0 }) {
			return true // the job may have given up others for these
		}
		ownerLives = ownerLives || t.ID == loan.Job
		if len(working) == 0 {
			demand, waits[t.Resumable()] = demand+t.Spec.MaxGPUs, true
		} else if t.Resumable() {
			demand += t.Spec.MaxGPUs - working[0].GPUs
		}
	}
	tooOld := loan.Ageing && waits[false] && !waits[true]
	return !tooOld && (ownerLives || 2*demand >= size)
}

// requestEnded takes in a refusal, or a person's cancelling. A job that was refused may still run on GPUs that are held.
func (l *Loop) requestEnded(t *task, r backend.Request) {
	wait := units.Seconds(longestBackOff)
	switch {
	case r.Refused:
		t.refusals, t.refusedGPUs = t.refusals+1, r.GPUs()
		wait = t.backOff()
	case !t.wanted.Held() && !t.isWorking():
		t.Held, t.Revoked, t.changed = true, true, true
		l.enlist(t, l.Clock())
		return
	}
	t.askAfter, t.refusal = l.Clock()+wait, r.Status
	l.OnEvent(Event{Kind: Refused, Job: t.Record, Reason: sched.Reason{Cause: job.InLine}, Exit: backend.Exit{Failure: r.Status}, Wait: wait})
}

// requests returns those that may yet be granted.
func (l *Loop) requests() []backend.Request {
	return slices.DeleteFunc(slices.Clone(l.stock.Requests), func(r backend.Request) bool { return r.Refused || r.Revoked })
}

// held returns what can be used of the loans.
func (l *Loop) held(marks map[string]store.Mark) holdings { return l.heldWithout(l.unsuitable, marks) }

func (l *Loop) heldWithout(loans []string, marks map[string]store.Mark) holdings {
	held := make(holdings, len(l.cluster.Nodes))
	for _, loan := range l.stock.Loans {
		for name, holding := range loan.Nodes {
			n, known := l.index[name]
			if _, marked := marks[name]; known && !marked && !slices.Contains(loans, loan.ID) {
				held[n] = held[n].Add(holding)
			}
		}
	}
	return held
}

// obtainable returns the cluster less the nodes that cannot be asked for.
func (l *Loop) obtainable() *cluster.Cluster {
	c := l.cluster.Clone()
	for n, node := range c.Nodes {
		if _, marked := l.marks[node.Name]; marked || l.stock.Closed[node.Name] {
			c.Nodes[n].GPUs = 0
		}
	}
	return c
}

// expectedCluster is what a forecast may count on: what is held, and the best of what is idle, up to the budget.
func (l *Loop) expectedCluster() *cluster.Cluster {
	s, c := l.selectHeld(), l.obtainable()
	nodes := make([]int, len(c.Nodes))
	for n := range nodes {
		nodes[n] = n
	}
	slices.SortStableFunc(nodes, func(a, b int) int {
		return cmp.Or(cmp.Compare(l.worth[c.Nodes[b].Type], l.worth[c.Nodes[a].Type]), s.idle[b]-s.idle[a])
	})
	for _, n := range nodes {
		more := min(s.room, s.idle[n])
		c.Nodes[n].GPUs, s.room = l.usable.Nodes[n].GPUs+more, s.room-more
	}
	return c
}

// borrow passes on what the last decision wants, and gives back what no job has a use for.
func (l *Loop) borrow() error {
	if l.lender == nil || l.stale {
		return nil
	}
	wants := l.wants
	wants.Return, wants.Avoid = append(wants.Return, l.unneeded()...), slices.Sorted(maps.Keys(l.marks))
	l.wants = backend.Wants{}
	err := l.lender.Borrow(wants)
	l.stale = err != nil // the next decision asks again
	return err
}

// unneeded returns the idle loans without which every job still has the GPUs, CPUs and memory that are meant for it.
func (l *Loop) unneeded() (ids []string) {
	var wanted []sched.Allocation
	for _, t := range l.tasks {
		wanted = append(wanted, t.wantedGangs()...)
	}
	lacking := func(held holdings) (gpus int) {
		for _, allocations := range [][]sched.Allocation{wanted, l.reserved} {
			left := slices.Clone(held)
			for _, a := range allocations {
				gpus += left.cover(a).GPUs()
			}
		}
		return gpus
	}
	ids = slices.Clone(l.unsuitable)
	for _, loan := range slices.Backward(l.stock.Loans) { // the oldest has the least time left
		if loan.Idle && !slices.Contains(ids, loan.ID) && lacking(l.heldWithout(append(ids, loan.ID), l.marks)) <= lacking(l.heldWithout(ids, l.marks)) {
			ids = append(ids, loan.ID)
		}
	}
	return ids
}

// revisitFor returns when a request will first have taken too long, or a job may ask again; 0 for never.
func (l *Loop) revisitFor(now units.Seconds) (at units.Seconds) {
	for _, r := range l.requests() {
		at = earliest(now, at, r.Made+grantPatience)
	}
	for _, t := range l.tasks {
		at = earliest(now, at, t.askAfter)
	}
	return at
}

// earliest returns the first of the times that are after now, or 0.
func earliest(now units.Seconds, times ...units.Seconds) units.Seconds {
	times = slices.DeleteFunc(times, func(at units.Seconds) bool { return at <= now })
	if len(times) == 0 {
		return 0
	}
	return slices.Min(times)
}
