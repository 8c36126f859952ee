package control

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// apply stops the gangs that are not wanted, and starts those whose GPUs are really free.
func (l *Loop) apply() error {
	ledger := sched.NewLedger(l.Cluster)
	for _, t := range l.tasks {
		for _, g := range t.gangs {
			ledger.Take(g.held)
		}
		ledger.Take(t.standbyClaim())
	}
	for _, t := range l.tasks {
		wanted := t.wantedGangs()
		if s := t.standby; s != nil && !slices.ContainsFunc(wanted, s.held.Equal) && !s.stopping {
			l.stop(s, 0)
		}
		for _, g := range t.working() {
			if !slices.ContainsFunc(wanted, g.held.Equal) && !g.outOfLoop {
				l.vacate(t, g, ledger)
			}
		}
		if err := l.fill(t, ledger); err != nil {
			return err
		}
	}
	return nil
}

// standbyClaim is what the next generation holds beyond the running one.
func (t *task) standbyClaim() sched.Allocation {
	switch {
	case t.standby == nil:
		return sched.Allocation{}
	case len(t.gangs) == 0:
		return t.standby.held
	}
	return beyond(t.standby.held, t.gangs[0].held)
}

// beyond returns the part of one allocation that another does not cover.
func beyond(a, other sched.Allocation) sched.Allocation {
	rest := sched.Allocation{PerGPU: a.PerGPU}
	for _, share := range a.Shares {
		if share.GPUs -= other.On(share.Node); share.GPUs > 0 {
			rest.Shares = append(rest.Shares, share)
		}
	}
	return rest
}

func (t *task) canStandBy() bool {
	return t.UsesPackage() && t.Abilities.Standby && !t.Spec.ColdStart && !t.Spec.Fork && !t.standbyFailed
}

// vacate stops a gang that is no longer wanted, but no sooner than it must: a job that is moving trains on
// while its next generation starts up, and one that only grows also until the further GPUs are free.
func (l *Loop) vacate(t *task, g *gang, ledger *sched.Ledger) {
	// Past this, the next generation is taken to be stuck on something that the running one holds.
	patience := 30 + 3*t.Start
	further := beyond(t.wanted.Allocation, g.held)
	switch s := t.standby; {
	case len(t.wantedGangs()) == 0 || t.Spec.Fork:
	case s != nil && (s.stopping || !s.standingBy && l.Clock() < s.started+patience):
		return
	case s != nil:
	case !ledger.Fits(further):
		if !beyond(g.held, t.wanted.Allocation).Held() && further.PerGPU == g.held.PerGPU {
			return
		}
	case t.canStandBy() && g.ready:
		next := l.nextGang(t, t.wanted.Allocation)
		if next.stoodBy = true; l.launch(t, next) == nil {
			t.standby = next
			ledger.Take(further)
			return
		}
	}
	l.stop(g, t.Grace())
}

// fill starts the wanted gangs that can start.
func (l *Loop) fill(t *task, ledger *sched.Ledger) error {
	if s := t.standby; s != nil {
		if len(t.gangs) > 0 || s.stopping {
			return nil
		}
		if ledger.Release(s.held); !ledger.Fits(s.held) { // its CPUs or host memory are not free yet
			ledger.Take(s.held)
			return nil
		}
		ledger.Take(s.held)
		t.standby, s.started = nil, l.Clock()
		return l.begin(t, s, func() error { return l.Backend.Release(s.Gang) })
	}
	for _, a := range t.wantedGangs() {
		// Further copies wait to hear that the script knows what a copy is.
		mayJoin := t.Spec.Fork && t.Abilities.Has(plan.Fork) && !slices.ContainsFunc(t.gangs, func(g *gang) bool { return g.held.Equal(a) || g.order == job.Finish })
		if (len(t.gangs) == 0 || mayJoin) && t.active() && ledger.Fits(a) {
			ledger.Take(a)
			g := l.nextGang(t, a)
			if err := l.begin(t, g, func() error { return l.launch(t, g) }); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *Loop) nextGang(t *task, a sched.Allocation) *gang {
	entry, _ := t.entries.Find(l.Cluster, a) // what is wanted is on the menu
	return &gang{Gang: t.gangID(len(t.History) + 1), held: a, entry: entry, started: l.Clock()}
}

// begin records a generation, and only then lets it run.
func (l *Loop) begin(t *task, g *gang, run func() error) error {
	t.History, t.Live = append(t.History, job.Generation{Shape: g.entry.Shape, Reason: t.wanted.Reason}), append(t.Live, g.Generation)
	if t.State = job.Running; len(t.gangs) == 0 {
		t.since = l.Clock()
	}
	if err := l.Store.Save(t.Record); err != nil {
		return err
	}
	t.gangs = append(t.gangs, g)
	err := run()
	if err != nil && g.stoodBy {
		l.stop(g, 0)
	} else if err != nil {
		return l.settle(t, g, backend.Exit{Failure: "it could not be started: " + err.Error()})
	}
	return nil
}

func (l *Loop) launch(t *task, g *gang) error {
	rank := func(s sched.Share) int {
		return slices.IndexFunc(g.entry.Hardware.Nodes, func(n cost.Nodes) bool { return n.GPU.Name == l.Cluster.Types[l.Cluster.Nodes[s.Node].Type].Name })
	}
	shares := slices.SortedStableFunc(slices.Values(g.held.Shares), func(a, b sched.Share) int { return rank(a) - rank(b) })
	return l.Backend.Start(backend.Launch{Gang: g.Gang, Spec: t.Spec, Entry: g.entry, Shares: shares, Grace: t.Grace(), StandBy: g.stoodBy})
}

func (l *Loop) stop(g *gang, grace units.Seconds) {
	if !g.stopping {
		g.stopping, g.stopAsked = true, l.Clock()
	}
	l.Backend.Stop(g.Gang, grace)
}

// stopAll stops every gang of a job.
func (l *Loop) stopAll(t *task, grace units.Seconds) {
	for _, g := range t.gangs {
		l.stop(g, grace)
	}
	if t.standby != nil {
		l.stop(t.standby, 0)
	}
}
