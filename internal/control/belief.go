package control

import (
	"cmp"
	"maps"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// belief is a job as the policy sees it. A gang that is stopping holds nothing: its GPUs can be promised
// to others, who wait for its exit.
func (l *Loop) belief(t *task, now units.Seconds) sched.Job {
	const refitAfter = 0.01 // of the steps so far
	if moved := max(t.Step-t.lengthAt, t.lengthAt-t.Step); t.Spec.TargetLoss == 0 || t.length == 0 && t.Steps > 0 || float64(moved) > refitAfter*float64(t.Step) {
		t.length, t.lengthAt = t.Length(), t.Step
	}
	t.menu = t.menu.following(t.Speeds)
	believed := asWaiting(t.Record, l.pace.menuOf(t), t.length)
	if len(t.gangs) > 0 {
		if t.canStandBy() {
			believed.Restart = cmp.Or(t.WarmStart, believed.Restart)
		}
		believed.Restart += cmp.Or(t.Stop, t.Save)
	}
	if working := t.working(); len(working) > 0 {
		g := working[0]
		believed.Current, believed.Resumable = g.held, believed.Resumable && !g.OutOfLoop && t.unfit == nil
		believed.Ran += max(0, now-t.Since)
		if !g.Ready {
			believed.Warmup = max(0, g.Started+believed.Restart-now)
		}
		// Copies come and go on their own, so the policy is told of all that it has granted.
		if wanted := t.wantedGangs(); t.Spec.Fork && believed.Resumable && slices.ContainsFunc(wanted, g.held.Equal) {
			believed.Current, believed.Copies = wanted[0], wanted[1:]
		}
		believed.Forkable = believed.Forkable && believed.Resumable
	}
	return believed
}

// replan makes the job's menu again from all that is now known of it. After an error, the menu is as it was.
func (l *Loop) replan(t *task) error {
	var running []plan.Shape
	for _, g := range t.all() {
		if ruledOut := g == t.standby && t.Abilities.Alters(g.Shape); g.Stop == nil && !ruledOut {
			running = append(running, g.Shape)
		}
	}
	m, err := l.planner.menu(t.Spec.AtMost(cmp.Or(t.ceiling, t.Spec.MaxGPUs)), t.Experience, running...)
	if err != nil && t.ceiling > 0 { // it is better to wait for the quota than to fail for want of memory
		t.ceiling = 0
		return l.replan(t)
	} else if err != nil {
		return err
	}
	m = m.avoiding(t.Record)
	if old := t.menu; old != nil && old.request != m.request && old.request.Fastest(l.cluster, m.believed) != nil {
		kept := *m
		kept.request, m = old.request, &kept
	}
	t.menu, t.unfit, l.stale = m, nil, true
	offMenu := func(a sched.Allocation) bool { return m.believed.Find(l.cluster, a) == nil }
	if slices.ContainsFunc(t.wantedGangs(), offMenu) {
		t.wantWhatIsHeld()
	}
	return nil
}

// place works out a job's holdings and its menu on the present cluster. A job that has no menu there keeps what it holds.
func (l *Loop) place(t *task) {
	for _, g := range t.all() {
		g.held = sched.Allocation{Plan: g.Recipe.String(), PerGPU: g.PerGPU}
		for _, name := range slices.Sorted(maps.Keys(g.Nodes)) {
			g.held.Shares = append(g.held.Shares, sched.Share{Node: l.nodeNamed(name, g.GPU), GPUs: g.Nodes[name]})
		}
		slices.SortFunc(g.held.Shares, func(a, b sched.Share) int { return a.Node - b.Node })
	}
	t.wantWhatIsHeld()
	t.menu, l.stale = nil, true
	t.unfit = l.replan(t)
	if t.unfit != nil && len(t.gangs) > 0 {
		g := t.gangs[0]
		only := sched.Option{Type: l.cluster.Nodes[g.held.Shares[0].Node].Type, Layout: g.held.Layout(), Plan: g.held.Plan, Step: 1, PerGPU: g.PerGPU}
		t.menu = newMenu(plan.Entries{{Option: only, Shape: g.Shape}}, t.Speeds)
	}
	for _, g := range t.all() {
		g.entry, _ = t.menu.find(l.cluster, g.held)
		g.entry.Shape = g.Shape
	}
}
