package control

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// apply records stops of the gangs that are not wanted, and starts of those whose GPUs are really free.
func (l *Loop) apply() {
	var ledger *sched.Ledger
	free := func() *sched.Ledger { // most passes never need it
		if ledger == nil {
			ledger = l.freeBeside(nil)
		}
		return ledger
	}
	for _, t := range l.tasks {
		wanted := t.wantedGangs()
		if wanted == nil && !t.hasWorkers() {
			continue
		}
		if s := t.standby; s != nil && !slices.ContainsFunc(wanted, s.held.Equal) {
			l.stop(t, s, 0, t.wanted.Reason)
		}
		for _, g := range t.working() {
			if !slices.ContainsFunc(wanted, g.held.Equal) && !g.OutOfLoop {
				l.vacate(t, g, free())
			}
		}
		l.fill(t, free)
		if t.Spec.Fork && t.enlisted {
			l.directCopies(t)
		}
	}
}

// freeBeside returns what no other task's workers may be on. A node that has shrunk may hold more than it has.
func (l *Loop) freeBeside(except *task) *sched.Ledger {
	ledger := sched.NewLedger(l.usable)
	take := func(a sched.Allocation, _ bool) {
		for _, share := range a.Shares {
			share.GPUs = min(share.GPUs, ledger.FreeOn(share.Node))
			ledger.Take(sched.Allocation{Shares: []sched.Share{share}, PerGPU: a.PerGPU})
		}
	}
	for _, t := range l.tasks {
		if t != except {
			t.eachHeld(take)
		}
	}
	return ledger
}

// standbyClaim is what the generation that stands by holds beyond the running one.
func (t *task) standbyClaim() sched.Allocation {
	if len(t.gangs) == 0 {
		return t.standby.held
	}
	return beyond(t.standby.held, t.gangs[0].held)
}

// beyond returns the part of one allocation that another does not cover.
func beyond(a, other sched.Allocation) sched.Allocation {
	rest := sched.Allocation{PerGPU: a.PerGPU}
	for _, share := range a.Shares {
		share.GPUs -= other.On(share.Node)
		if share.GPUs > 0 {
			rest.Shares = append(rest.Shares, share)
		}
	}
	return rest
}

func (t *task) canStandBy() bool {
	return t.UsesPackage() && t.Abilities.Standby && !t.Spec.ColdStart && !t.Spec.Fork && !t.StartsCold
}

// vacate stops a gang that is no longer wanted, but no sooner than it must: a job that is moving trains on
// while its next generation starts up, and one that only grows also until the further GPUs are free.
func (l *Loop) vacate(t *task, g *gang, ledger *sched.Ledger) {
	further := beyond(t.wanted.Allocation, g.held)
	switch s := t.standby; {
	case len(t.wantedGangs()) == 0 || t.Spec.Fork:
	case s != nil && (s.Stop != nil || !s.StandingBy):
		return
	case s != nil:
	case !ledger.Fits(further):
		if !beyond(g.held, t.wanted.Allocation).Held() && further.PerGPU == g.held.PerGPU {
			return
		}
	case t.FailedIn(l.shape(t, t.wanted.Allocation)): // the policy has had to insist, as on a move to other nodes
	case t.canStandBy() && g.Ready && !l.Backend.Inventory().ColdStarts:
		if next := l.nextGang(t, t.wanted.Allocation); next != nil {
			next.StoodBy = true
			t.setGangs(t.gangs, next)
			ledger.Take(further)
		}
		return
	}
	l.stop(t, g, t.Grace(), t.wanted.Reason)
}

// fill starts the wanted gangs that can start.
func (l *Loop) fill(t *task, free func() *sched.Ledger) {
	if s := t.standby; s != nil {
		// Its CPUs or host memory may not be free yet.
		if len(t.gangs) == 0 && s.Stop == nil && l.freeBeside(t).Fits(s.held) {
			s.Started, s.stepped = l.Clock(), l.Clock()
			l.begin(t, s)
		}
		return
	}
	for _, a := range t.wantedGangs() {
		// Further copies wait to hear that the script knows what a copy is.
		mayJoin := t.Spec.Fork && t.Abilities.Has(plan.Fork) && !slices.ContainsFunc(t.gangs, func(g *gang) bool { return g.held.Equal(a) || g.Doing == job.Finish })
		if (len(t.gangs) == 0 || mayJoin) && l.Clock() >= t.notBefore && free().Fits(a) {
			if g := l.nextGang(t, a); g != nil {
				free().Take(a)
				l.begin(t, g)
			}
		}
	}
}

// nextGang returns nil, and has the policy think again, if the allocation has left the job's menu.
func (l *Loop) nextGang(t *task, a sched.Allocation) *gang {
	entry, ok := t.menu.find(l.cluster, a)
	if !ok || t.unfit != nil {
		t.wantWhatIsHeld()
		l.stale = true
		return nil
	}
	place, generation := job.Place{Shape: entry.Shape, Nodes: map[string]int{}}, len(t.History)+1
	for _, share := range a.Shares {
		place.Nodes[l.cluster.Nodes[share.Node].Name] = share.GPUs
	}
	return &gang{
		Gang: &job.Gang{Generation: generation, Place: place, PerGPU: a.PerGPU, Started: l.Clock(), Remote: l.Link != nil, OnTrust: t.TakesOnTrust(entry.Shape.Recipe)},
		id:   t.gangID(generation), held: a, entry: entry, absent: true, stepped: l.Clock(),
	}
}

// begin records a generation.
func (l *Loop) begin(t *task, g *gang) {
	if len(t.gangs) == 0 {
		t.Since, t.Pending, t.askAfter = l.Clock(), "", 0
	}
	g.FromStep = t.SavedStep
	t.History = append(t.History, job.Generation{Place: g.Place, Reason: t.wanted.Reason, Started: l.Clock()})
	t.setGangs(append(t.gangs, g), nil)
}

// stop can shorten an earlier stop's grace.
func (l *Loop) stop(t *task, g *gang, grace units.Seconds, why sched.Reason) {
	if g.Stop == nil {
		g.Stop = (&job.StopOrder{Asked: l.Clock(), Reason: why})
		if g.Remote {
			g.Give(job.Order{Kind: job.Stop})
		}
	} else if grace >= g.Stop.Grace {
		return
	}
	g.Stop.Grace, g.toldToStop, t.changed = grace, false, true
}

// stopAll stops every gang of a job.
func (l *Loop) stopAll(t *task, grace units.Seconds, why sched.Reason) {
	for _, g := range t.gangs {
		l.stop(t, g, grace, why)
	}
	if t.standby != nil {
		l.stop(t, t.standby, 0, why)
	}
}
