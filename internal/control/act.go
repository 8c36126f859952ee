package control

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
)

// act has the backend do what the records say. It is the only place that changes what runs. Only a stop
// may go ahead of the store, as the next process would take its outcome for an interruption.
func (l *Loop) act() (err error) {
	// Until every adopted gang has been seen, the backend may not know which devices are taken.
	surveyed := !slices.ContainsFunc(l.tasks, func(t *task) bool {
		return t.hasWorkers() && slices.ContainsFunc(t.all(), func(g *gang) bool { return !g.absent && !g.present })
	})
	for _, t := range l.tasks {
		stored := !t.changed
		for _, g := range t.all() {
			switch {
			case g.absent && g.Stop != nil:
				l.withdraw(t, g)
			case g.absent && stored && surveyed:
				l.launch(t, g)
			}
			if g.present {
				err = cmp.Or(err, l.steer(t, g, stored))
			}
		}
	}
	return cmp.Or(err, l.save())
}

func (l *Loop) steer(t *task, g *gang, stored bool) (err error) {
	switch {
	case g.Stop != nil && !g.toldToStop:
		err = l.Backend.Stop(g.id, g.Stop.Grace)
		g.toldToStop = err == nil
	case g.Stop == nil && stored && g.StoodBy && g != t.standby && !g.released:
		g.released = l.Backend.Release(g.id) == nil
		if !g.released {
			l.stop(t, g, 0, sched.Reason{})
		}
	}
	for stored && !g.Remote && len(g.Outbox) > 0 && l.Backend.Post(g.id, g.Outbox[0]) {
		g.Outbox = g.Outbox[1:]
	}
	return err
}

func (l *Loop) launch(t *task, g *gang) {
	gone := func(s sched.Share) bool { return s.GPUs > l.usable.Nodes[s.Node].GPUs }
	if len(g.entry.Hardware.Nodes) == 0 || slices.ContainsFunc(g.held.Shares, gone) { // the cluster has changed since it was recorded
		l.withdraw(t, g)
		return
	}
	rank := func(s sched.Share) int {
		return slices.IndexFunc(g.entry.Hardware.Nodes, func(n cost.Nodes) bool { return n.GPU.Name == l.cluster.Types[l.cluster.Nodes[s.Node].Type].Name })
	}
	launch := backend.Launch{
		GangID: g.id, Submitted: t.Submitted, Spec: t.Spec, Entry: g.entry, Grace: t.Grace(), SavedStep: t.SavedStep, StandBy: g.StoodBy,
		Snapshot: l.Store.Snapshots.Find(t.Spec),
		Shares:   slices.SortedStableFunc(slices.Values(g.held.Shares), func(a, b sched.Share) int { return rank(a) - rank(b) }),
	}
	if t.UsesPackage() {
		launch.KeepsPasses = t.Abilities.KeepsPasses
	} else {
		launch.ExpectsFiles = t.LeftFiles && t.SavedStep == 0 && t.Resumable()
	}
	g.Remote = l.Link != nil
	if g.Remote {
		launch.Link = l.Link(g.id)
	}
	if err := l.Backend.Start(launch); err != nil {
		l.refuse(t, g, backend.Observation{Refusal: err.Error()})
		return
	}
	g.absent, g.present, g.launched = false, true, true
}

// withdraw takes back a gang that never ran. Its number is used again, unless a later copy has one.
func (l *Loop) withdraw(t *task, g *gang) {
	l.stale, l.again = true, true
	switch {
	case g == t.standby:
		t.setGangs(t.gangs, nil)
		return
	case g.Generation == len(t.History):
		t.History = t.History[:g.Generation-1]
	default:
		t.History[g.Generation-1].Ended = l.Clock()
	}
	t.dropGang(g)
}
