package control

import (
	"slices"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
)

var (
	wrongPlan   = backend.Exit{Failure: "worker 0 cannot run its plan", Status: 1, Cause: job.WrongPlan}
	outOfMemory = backend.Exit{Failure: "worker 0 ran out of memory", Status: 1, Cause: job.OutOfMemory}
)

// latest returns the last gang that was launched for a job.
func (w *world) latest(id int64) *fake.Run {
	gangs := slices.DeleteFunc(w.Gangs(), func(g fake.Run) bool { return g.Job != id })
	return &gangs[len(gangs)-1]
}

func (w *world) trains(id int64) func() bool {
	return func() bool { return w.latest(id).Ready() && w.latest(id).Exit == nil }
}

func (w *world) count(kind Kind) int {
	return len(slices.DeleteFunc(slices.Clone(w.events), func(other Kind) bool { return other != kind }))
}

// contrastive is the hello of a script that has found that its loss does not split.
func contrastive(replicas ...int) job.Report {
	return job.Report{Event: job.Hello, Abilities: &plan.Abilities{
		Features: []plan.Feature{plan.DDP}, Batch: 8, MicroBatch: 4, Standby: true, KeepsPasses: plan.WholeLoss, Replicas: replicas, ReplicasCause: plan.WholeLoss,
	}}
}

func TestAJobThatFindsALimitGoesOnWithinItAtNoCost(t *testing.T) {
	for name, fields := range map[string]string{"resumable": "retries: 0", "not resumable": "resumable: false"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "motley", 4)
			id := w.submit(fake.Trains, "gpus: 1-4, steps: 300, "+fields)
			w.until("it trains", w.trains(id))
			w.Say(w.latest(id).GangID, contrastive(1, 2))
			w.End(w.latest(id).GangID, wrongPlan)
			w.run(30, 1)
			if w.count(Limited) != 1 {
				t.Errorf("the limit was told %d times", w.count(Limited))
			}
			w.restart()
			w.until("it succeeds", w.is(id, succeeded))
			if r := w.job(id); len(r.History) != 2 || r.History[0].GPUs != 4 || r.History[1].GPUs != 2 || r.Setbacks > 0 {
				t.Errorf("it ran as %+v", r.History)
			}
		})
	}
}

func TestABrokenLimitIsBlamedOnNoFeature(t *testing.T) {
	w := newWorld(t, "motley", 2)
	id := w.submit(fake.Trains, "gpus: 2, plans: fsdp, resumable: true, steps: 300")
	hello := contrastive(1)
	hello.Abilities.Features = []plan.Feature{plan.DDP, plan.FSDP}
	w.Say(w.latest(id).GangID, hello)
	w.End(w.latest(id).GangID, wrongPlan)
	w.run(2, 1)
	if r := w.job(id); r.State != job.Failed || len(r.Refused) > 0 || !strings.Contains(r.Failure, "would change what it learns") {
		t.Errorf("it is %s (%s), and refused %v", r.State, r.Failure, r.Refused)
	}
}

func TestALimitFoundWhileStandingByLeavesTheJobAsItIs(t *testing.T) {
	w := newWorld(t, "motley", 2)
	w.submit(fake.Plain, "steps: 12")
	id := w.submit(fake.Trains, "gpus: 1-2, steps: 300, resumable: true")
	w.until("its next generation stands by", func() bool { return w.job(id).Standby != nil })
	w.Say(w.latest(id).GangID, contrastive(1))
	w.pass()
	w.until("it succeeds", w.is(id, succeeded))
	if r := w.job(id); len(r.History) != 1 || w.starts(id) != 2 {
		t.Errorf("it was launched %d times, and ran as %+v", w.starts(id), r.History)
	}
}

func TestAJobThatKeepsItsPassesIsToldWhyItRanOutOfPlans(t *testing.T) {
	w := newWorld(t, "motley", 1)
	id := w.submit(fake.Trains, "steps: 300")
	w.until("it trains", w.trains(id))
	w.Say(w.latest(id).GangID, contrastive())
	w.End(w.latest(id).GangID, outOfMemory)
	w.run(2, 1)
	if r := w.job(id); r.State != job.Failed || !strings.Contains(r.Failure, "set a smaller micro_batch") {
		t.Errorf("it is %s: %s", r.State, r.Failure)
	}
}

func TestARunWithOtherPassesForgetsTheReplicasOfTheOldOnes(t *testing.T) {
	w := newWorld(t, "motley", 2)
	id := w.submit(fake.Trains, "gpus: 1-2, steps: 300")
	w.until("it trains", w.trains(id))
	w.Say(w.latest(id).GangID, contrastive(1))
	w.run(1, 1)
	for microBatch, want := range map[int][]int{0: {1}, 2: nil} {
		spec := *w.job(id).Spec
		spec.MicroBatch = microBatch
		r := must(w.runner().continued(job.NewRecord(&spec, "", w.Now()), IfUnchanged))
		if !slices.Equal(r.Abilities.Replicas, want) || !r.Abilities.FixesPasses() {
			t.Errorf("with a micro_batch of %d, it starts out with %+v", microBatch, r.Abilities)
		}
	}
}
