package control

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
)

// belief is a job as the policy sees it. One that is stopping holds nothing: its GPUs can be promised
// to others, who wait for its exit.
func (l *Loop) belief(t *task) sched.Job {
	spec, now := t.Spec, l.Clock()
	believed := sched.Job{
		ID: int(t.ID), Name: spec.Name, Submitted: t.arrives, Menu: t.entries.Believed(t.Speeds),
		Request: t.request,
		Steps:   float64(t.Steps), Done: float64(t.Step), Batch: float64(max(1, spec.Batch)),
		Losses: t.losses, TargetLoss: spec.TargetLoss,
		Resumable: t.Resumable(), Restart: cmp.Or(t.Restart, assumedRestart),
		Terms: sched.Terms{Queue: spec.Queue, Priority: spec.Priority},
		Since: t.since, Starts: len(t.History), Ran: t.ran,
	}
	if spec.Model != nil {
		believed.Kind = spec.Model.Name
	}
	if spec.Deadline > 0 {
		believed.Deadline = t.arrives + spec.Deadline
	}
	if spec.Guaranteed {
		believed.Promise = slices.MinFunc(believed.Menu.Sizes, func(a, b sched.Size) int {
			return cmp.Or(a.GPUs-b.GPUs, cmp.Compare(a.Step, b.Step))
		}).Step
	}
	if g := t.gang; g != nil && !g.stopping {
		believed.Current, believed.Resumable = g.held, believed.Resumable && !g.outOfLoop
		believed.Ran += now - g.started
		if !g.ready {
			believed.Warmup = max(0, g.started+believed.Restart-now)
		}
	}
	return believed
}
