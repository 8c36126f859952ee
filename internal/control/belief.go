package control

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// assumedStart stands in until a job's own start has been timed.
const assumedStart units.Seconds = 10

// belief is a job as the policy sees it. A gang that is stopping holds nothing: its GPUs can be promised
// to others, who wait for its exit.
func (l *Loop) belief(t *task) sched.Job {
	spec, now := t.Spec, l.Clock()
	believed := sched.Job{
		ID: int(t.ID), Name: spec.Name, Submitted: t.arrives, Menu: t.entries.Believed(t.Speeds),
		Request: t.request,
		Steps:   float64(t.Length()), Done: float64(t.Step), Batch: float64(max(1, spec.Batch)),
		Resumable: t.Resumable(), Forkable: spec.Fork, Restart: t.restart(),
		Terms: sched.Terms{Queue: spec.Queue, Priority: spec.Priority},
		Since: t.since, Starts: len(t.History), Ran: t.ran,
	}
	if spec.Model != nil {
		believed.Kind = spec.Model.Name
	}
	if spec.Deadline > 0 {
		believed.Deadline = t.arrives + spec.Deadline
	}
	if spec.Guaranteed && len(believed.Menu.Sizes) > 0 {
		believed.Promise = slices.MinFunc(believed.Menu.Sizes, func(a, b sched.Size) int {
			return cmp.Or(a.GPUs-b.GPUs, cmp.Compare(a.Step, b.Step))
		}).Step
	}
	if working := t.working(); len(working) > 0 {
		g := working[0]
		believed.Current, believed.Resumable = g.held, believed.Resumable && !g.outOfLoop
		believed.Ran += now - t.since
		if !g.ready {
			believed.Warmup = max(0, g.started+believed.Restart-now)
		}
		// Copies come and go on their own, so the policy is told of all that it has granted.
		if wanted := t.wantedGangs(); spec.Fork && len(wanted) > 0 {
			believed.Current, believed.Copies = wanted[0], wanted[1:]
		}
	}
	return believed
}

// restart is the training time that the job loses to a change of GPUs or plan.
func (t *task) restart() units.Seconds {
	start := cmp.Or(t.Start, assumedStart)
	if len(t.gangs) == 0 {
		return start
	}
	if t.canStandBy() {
		start = cmp.Or(t.WarmStart, start)
	}
	return cmp.Or(t.Stop, t.Save) + start
}

// replan makes the job's menu again from all that is now known of it. After an error, the menu is as it was.
func (l *Loop) replan(t *task) error {
	var running []plan.Shape
	for _, g := range t.gangs {
		running = append(running, g.entry.Shape)
	}
	entries, err := t.Spec.Entries(l.site(), t.Experience, running...)
	if err != nil {
		return err
	}
	t.entries, l.stale = entries, true
	if !slices.ContainsFunc(entries, func(e plan.Entry) bool { return t.request.Matches(l.Cluster, &e.Option) }) {
		t.request = requestFor(entries)
	}
	offMenu := func(a sched.Allocation) bool {
		_, ok := entries.Find(l.Cluster, a)
		return !ok
	}
	if slices.ContainsFunc(t.wantedGangs(), offMenu) {
		t.wanted = sched.Assignment{Reason: t.wanted.Reason}
	}
	return nil
}

// requestFor gives the policies that run requests as given the size that is expected to be fastest.
func requestFor(entries plan.Entries) sched.Request {
	options := entries.Believed(nil).Options
	i := slices.IndexFunc(options, func(o sched.Option) bool { return o.Types == nil })
	return sched.Request{GPUs: options[max(0, i)].Layout.GPUs()}
}
