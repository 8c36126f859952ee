package control

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/job"
)

func TestAGangThatHangsAfterACrashIsEndedAndJudgedByTheCrash(t *testing.T) {
	for cause, starts := range map[job.Cause]int{"": 1, job.OutOfMemory: 2, job.HardwareFault: 2} {
		t.Run(string(cause), func(t *testing.T) {
			w := newWorld(t, "motley", 2)
			id := w.submit(fake.Trains, "steps: 100, gpus: 2, batch: 8")
			w.run(15, 1)
			gang := w.latest(id).GangID
			w.Say(gang, job.Report{Event: job.Crashed, Rank: 1, Cause: cause}, job.Report{Event: job.Stepped, Step: 27})
			w.Freeze(gang)
			w.run(50, 1)
			w.restart()
			if w.latest(id).KillAt > 0 {
				t.Fatal("it had no time to exit")
			}
			w.run(40, 1)
			if first := w.job(id).History[0]; w.starts(id) != starts || first.Failure == "" || first.StoppedFor.Cause != "" {
				t.Fatalf("it ran as %+v", w.job(id).History)
			}
			if r := w.job(id); (len(r.TooBig) > 0) != (cause == job.OutOfMemory) {
				t.Errorf("it takes %v to be too big", r.TooBig)
			}
			w.until("it ends", w.is(id, map[int]job.Phase{1: failed, 2: succeeded}[starts]))
		})
	}
}

func TestAGangThatTrainsOnAfterACrashIsLeftAlone(t *testing.T) {
	w := newWorld(t, "motley", 1)
	id := w.submit(fake.Trains, "steps: 200")
	w.run(5, 1)
	w.Say(w.latest(id).GangID, job.Report{Event: job.Crashed})
	w.run(100, 1)
	if w.starts(id) != 1 || w.latest(id).KillAt > 0 {
		t.Errorf("it ran as %+v", w.job(id).History)
	}
}

func TestHardwareFaultsSpendRetries(t *testing.T) {
	w := newWorld(t, "motley", 1)
	id := w.submit(fake.Trains, "steps: 200, retries: 2, resumable: true")
	fault := backend.Exit{Failure: "worker 0 met a fault", Cause: job.HardwareFault}
	w.runWith(id, 30, 1, w.endIf(fault, (*fake.Run).Ready))
	w.expect(id, failed)
	if w.starts(id) != 3 {
		t.Errorf("it ran as %+v", w.job(id).History)
	}
}

func TestAScriptThatRunsOutOfHostMemoryBeforeItsHelloIsToldOfTheMetaDevice(t *testing.T) {
	w := newWorld(t, "motley", 1)
	id := w.submit(fake.Trains, "steps: 200, retries: 0, resumable: true")
	w.Say(w.latest(id).GangID, job.Report{Event: job.Imported})
	w.End(w.latest(id).GangID, outOfHostMemory)
	w.pass()
	if failure := w.job(id).Failure; !strings.Contains(failure, "meta device") {
		t.Errorf("it failed with %q", failure)
	}
}
