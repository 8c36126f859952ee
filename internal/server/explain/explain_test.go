package explain

import (
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
)

func TestAResizeThatIsCalledOffIsNotToldAsAnother(t *testing.T) {
	said := Event(control.Event{
		Kind: control.Decided, Job: &job.Record{Spec: &job.Spec{Name: "tune"}}, Reason: sched.Reason{Cause: sched.Pinned},
		From: plan.Shape{GPU: cluster.CPU, GPUs: 2}, To: plan.Shape{GPU: cluster.CPU, GPUs: 1},
	})
	if said != "tune stays on 1 CPU slot: it can no longer be moved" {
		t.Error(said)
	}
}

func TestProgressHasNoStepsUntilTheyAreKnown(t *testing.T) {
	r := &job.Record{Spec: &job.Spec{}}
	r.Abilities = &plan.Abilities{}
	if said := Progress(control.Status{Record: r, Phase: "starting"}); said != "starting" {
		t.Error(said)
	}
}
