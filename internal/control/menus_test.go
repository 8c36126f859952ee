package control

import (
	"path"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched/policy"
)

func underEachPolicy(t *testing.T, gpus []int, test func(*world)) {
	for _, name := range policy.Names() {
		t.Run(name, func(t *testing.T) { test(newWorld(t, name, gpus...)) })
	}
}

func (w *world) says(id int64, abilities plan.Abilities) {
	w.Say(w.latest(id).GangID, job.Report{Event: job.Hello, Abilities: &abilities})
	w.run(2, 1)
}

func (w *world) hold(id int64, held bool) {
	if err := w.service.hold(id, held); err != nil {
		w.Fatal(err)
	}
}

func (w *world) finishes(id int64) {
	w.Helper()
	for range 100 {
		if !w.job(id).State.Ended() {
			w.run(1, 30)
		}
	}
	w.expect(id, succeeded)
}

func TestAJobThatRunsOnlyOnMixedGPUsIsStartedOrRefused(t *testing.T) {
	underEachPolicy(t, []int{2}, func(w *world) {
		w.Rebuild(withV100s(nodesOf(2), 2))
		w.run(2, 1)
		id, err := w.queue("ada", fake.Plain, "gpus: 4, batch: 64, plan: ddp-uneven, steps: 20")
		if err == nil {
			w.finishes(id)
		} else if path.Base(w.Name()) == policy.Default || !strings.Contains(err.Error(), "several types") {
			w.Error(err)
		}
	})
}

func TestAJobThatIsLeftOnlyMixedGPUsHoldsUpNoOther(t *testing.T) {
	underEachPolicy(t, []int{4}, func(w *world) {
		id := w.submit(fake.Trains, "gpus: 4, batch: 64, steps: 100000")
		w.run(5, 1)
		w.says(id, plan.Abilities{Features: []plan.Feature{plan.DDP, plan.Uneven}})
		w.hold(id, true)
		w.until("it is held", w.is(id, job.Held))
		w.Rebuild(withV100s(nodesOf(2), 2))
		w.run(2, 1)
		w.hold(id, false)
		w.finishes(w.submit(fake.Plain, "steps: 20"))
	})
}

func TestAJobGoesOnWhenItsLayoutLeavesItsMenu(t *testing.T) {
	underEachPolicy(t, []int{2, 2, 2, 2}, func(w *world) {
		id := w.submit(fake.Trains, "gpus: 8, steps: 300")
		w.until("it runs", w.runsOn(id, 8))
		w.Rebuild(nodesOf(2, 2, 2, 2, 8))
		w.Limit("n4", 0)
		w.finishes(id)
	})
}

var choseBF16 = plan.Abilities{Features: []plan.Feature{plan.DDP}, Precision: "bf16"}

func TestAScriptThatChoseBF16KeepsTheOnlyGPUsThatItFits(t *testing.T) {
	w := newWorld(t, "motley", 1)
	w.Rebuild(withV100s(nodesOf(1), 4))
	w.run(2, 1)
	id := w.submit(fake.Trains, "gpus: 4, steps: 100000")
	w.until("it runs", w.runsOn(id, 4))
	w.run(5, 1)
	w.says(id, choseBF16)
	w.hold(id, true)
	w.until("it is held", w.is(id, job.Held))
	w.restart()
	w.hold(id, false)
	w.until("it runs again", w.runsOn(id, 4))
}

func TestAScriptThatChoseBF16KeepsItsGPUsWhileBetterOnesAreAway(t *testing.T) {
	underEachPolicy(t, []int{4}, func(w *world) {
		w.Rebuild(withV100s(nodesOf(4), 4))
		w.Limit("n0", 0)
		w.run(2, 1)
		id := w.submit(fake.Trains, "gpus: 4, steps: 200")
		w.until("it runs", w.runsOn(id, 4))
		w.run(5, 1)
		w.says(id, choseBF16)
		w.finishes(id)
	})
}

func TestAWaitingJobRequestsMoreOnceThereAreMoreNodes(t *testing.T) {
	w := newWorld(t, "fifo", 1)
	first := w.submit(fake.Plain, "steps: 20")
	id := w.submit(fake.Plain, "gpus: 1-4, steps: 1000")
	w.expect(first, job.Working)
	w.Rebuild(nodesOf(1, 4))
	w.Limit("n1", 0)
	w.run(3, 1)
	w.Limit("n1", 4)
	w.until("it runs on the new node", w.runsOn(id, 4))
}

func TestAMenuThatWasAskedForBeforeAHelloIsNotUsed(t *testing.T) {
	w := newWorld(t, "motley", 2)
	id := w.submit(fake.Trains, "gpus: 2-4, batch: 12, steps: 100000, resumable: false")
	w.run(5, 1)
	w.Rebuild(nodesOf(1))
	w.run(2, 1)
	task := must(w.service.task(id))
	if task.unfit == nil {
		t.Fatal("it fits one GPU")
	}
	w.Rebuild(nodesOf(4))
	w.pass() // its answer now waits
	hello := job.Report{Event: job.Hello, Abilities: &plan.Abilities{Features: []plan.Feature{plan.DDP}, Replicas: []int{2}}}
	task.attempts[0].hearCall(Call{Reports: []job.Report{hello}, Sent: task.attempts[0].Called})
	w.pass()
	w.pass()
	if task.unfit != nil || len(task.menu.Sizes) != 1 {
		t.Errorf("a script that takes only 2 replicas has %d sizes: %v", len(task.menu.Sizes), task.unfit)
	}
}
