package control

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/job"
)

func TestStallAfterActsOnTheOutputOfAPlainCommand(t *testing.T) {
	w := newWorld(t, "motley", 5)
	printing := w.submit(fake.Prints, "steps: 200, stall_after: 20s")
	unseen := w.submit(fake.Plain, "steps: 200, stall_after: 20s")
	unlimited := w.submit(fake.FallsSilent, "steps: 200")
	rigid := w.submit(fake.FallsSilent, "steps: 200, stall_after: 20s")
	resumable := w.submit(fake.FallsSilent, "steps: 50, stall_after: 20s, resumable: true, grace: 5s")
	w.run(30, 1)
	if w.saw(Stalled) {
		t.Fatal("a job was stopped within its stall_after")
	}
	w.until("the job that prints succeeds", w.is(printing, succeeded))
	w.run(10, 36000)
	w.expect(unseen, succeeded)
	w.expect(unlimited, job.Working)
	w.expect(rigid, failed)
	w.expect(resumable, succeeded)
	if failure := w.job(rigid).Failure; !strings.Contains(failure, "printed nothing for 20") || w.starts(rigid) != 1 || w.starts(resumable) != 2 {
		t.Errorf("the rigid job failed with %q after %d starts, and the resumable one had %d", failure, w.starts(rigid), w.starts(resumable))
	}
}

func TestATrainerThatCannotResumeStallsOnlyByItsOwnLimit(t *testing.T) {
	w := newWorld(t, "motley", 2)
	patient := w.submit(fake.Hangs, "steps: 30, resumable: false")
	strict := w.submit(fake.Hangs, "steps: 30, resumable: false, stall_after: 2m")
	w.run(20, 1)
	w.run(10, 3600)
	w.expect(patient, job.Working)
	w.expect(strict, failed)
	if failure := w.job(strict).Failure; !strings.Contains(failure, "made no step for 2") || w.starts(strict) != 1 {
		t.Errorf("it failed with %q after %d starts", failure, w.starts(strict))
	}
}

func TestAGangWithItsOwnWorkersFailsEvenIfTheySavedAndStopped(t *testing.T) {
	w := newWorld(t, "motley", 2)
	w.submit(fake.Trains, "steps: 30, gpus: 2")
	w.run(3, 1)
	task := w.service.loop.tasks[0]
	task.attempts[0].StoppedEarly = true
	event := task.attempts[0].judge(backend.Exit{Failure: "worker 1 started its own workers", Cause: job.OwnWorkers})
	if event.Kind != Ended || event.Exit.Failure == "" {
		t.Errorf("it was judged %s, with %+v", event.Kind, event.Exit)
	}
}
