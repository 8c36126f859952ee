package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/store"
	"github.com/motley-scheduler/motley/internal/units"
)

var exception = backend.Exit{Failure: "worker 0 raised an exception", Status: 1, LogTail: "with lock:\n  train()\nValueError: no"}

// runWith lets time pass, and shows each live gang of a job to mishap before every tick.
func (w *world) runWith(id int64, ticks int, each units.Seconds, mishap func(*fake.Run)) {
	w.Helper()
	for ; ticks > 0 && !w.job(id).State.Ended(); ticks-- {
		for _, g := range w.Gangs() {
			if g.Job == id && g.Exit == nil {
				mishap(&g)
			}
		}
		w.run(1, each)
	}
}

func (w *world) endIf(exit backend.Exit, fails func(*fake.Run) bool) func(*fake.Run) {
	return func(g *fake.Run) {
		if fails(g) {
			w.End(g.GangID, exit)
		}
	}
}

func standsBy(g *fake.Run) bool { return g.Gated }
func hasGrown(g *fake.Run) bool { return g.Entry.Shape.GPUs > 1 }

// aboutToGrow submits a job that starts on one GPU, while another has the rest for a few ticks.
func (w *world) aboutToGrow(gpus int, program, fields string) int64 {
	w.submit(fake.Plain, fmt.Sprintf("gpus: %d, steps: %d", gpus-1, 12*(gpus-1)))
	return w.submit(program, fmt.Sprintf("gpus: 1-%d, resumable: true, %s", gpus, fields))
}

// sizes lists the GPUs of each of a job's generations.
func (w *world) sizes(id int64) string {
	var sizes []int
	for _, g := range w.job(id).History {
		sizes = append(sizes, g.GPUs)
	}
	return fmt.Sprint(sizes)
}

func TestNewWorkersThatCrashBesideTheOldLeaveThemTraining(t *testing.T) {
	w := newWorld(t, "motley", 4)
	id := w.aboutToGrow(4, fake.Trains, "steps: 100")
	w.runWith(id, 30, 1, w.endIf(exception, standsBy))
	w.restart()
	w.runWith(id, 100, 1, w.endIf(exception, standsBy))
	w.expect(id, succeeded)
	if r := w.job(id); w.sizes(id) != "[1]" || w.starts(id) != 2 || w.count(ResizeFailed) != 1 || r.FailedResizes[0].LogTail != exception.LogTail {
		t.Errorf("it was launched %d times, ran on %s and keeps %+v", w.starts(id), w.sizes(id), r.FailedResizes)
	}
}

func TestAResizeThatAlwaysFailsIsTriedEverMoreRarely(t *testing.T) {
	w := newWorld(t, "motley", 16)
	id := w.aboutToGrow(16, fake.Trains, "steps: 100000000, stall_after: 1000h")
	w.runWith(id, 20, 1, w.endIf(exception, standsBy))
	w.runWith(id, 7*24, 3600, w.endIf(exception, standsBy))
	if tries := w.starts(id) - 1; w.sizes(id) != "[1]" || tries < 3 || tries > 8 {
		t.Errorf("in a week it tried %d times, and ran on %s", tries, w.sizes(id))
	}
}

func TestAResizeThatFailedOnceIsMadeLater(t *testing.T) {
	w := newWorld(t, "motley", 2)
	id := w.aboutToGrow(2, fake.Trains, "steps: 100000")
	w.runWith(id, 20, 1, w.endIf(exception, standsBy))
	w.run(7, 600)
	w.until("it has grown", w.runsOn(id, 2))
}

func TestAFailureAfterAResizeGoesBackToTheSizeThatWorked(t *testing.T) {
	killed := backend.Exit{Failure: "worker 1 was ended by signal 11", Cause: job.Lost}
	for name, c := range map[string]struct {
		program, fields string
		exit            backend.Exit
		fails           func(*fake.Run) bool
		sizes           string
	}{
		"in its first steps":   {fake.Trains, "", exception, func(g *fake.Run) bool { return hasGrown(g) && g.Ready() }, "[1 2 1]"},
		"in a cold start":      {fake.Trains, "cold_start: true", exception, hasGrown, "[1 2 1]"},
		"in a plain script":    {fake.Plain, "", exception, hasGrown, "[1 2 1]"},
		"once retries are out": {fake.Trains, "cold_start: true, retries: 1", killed, hasGrown, "[1 2 2 1]"},
		"for host memory":      {fake.Trains, "cold_start: true", outOfHostMemory, hasGrown, "[1 2 1]"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "motley", 2)
			id := w.aboutToGrow(2, c.program, "steps: 150, "+c.fields)
			w.runWith(id, 14, 1, w.endIf(c.exit, c.fails))
			w.restart()
			w.runWith(id, 200, 1, w.endIf(c.exit, c.fails))
			w.expect(id, succeeded)
			if w.sizes(id) != c.sizes || w.count(WentBack) != 1 {
				t.Errorf("it ran on %s, with events %v", w.sizes(id), w.events)
			}
		})
	}
}

func TestABugThatShowsAtEverySizeFailsTheJob(t *testing.T) {
	w := newWorld(t, "motley", 2)
	id := w.aboutToGrow(2, fake.Trains, "steps: 1000")
	w.runWith(id, 60, 1, w.endIf(exception, func(g *fake.Run) bool { return g.Generation > 1 && g.Ready() }))
	w.expect(id, failed)
	if w.sizes(id) != "[1 2 1]" {
		t.Errorf("it ran on %s", w.sizes(id))
	}
}

func TestAFailureLongAfterAResizeIsNotPutDownToIt(t *testing.T) {
	w := newWorld(t, "motley", 2)
	id := w.aboutToGrow(2, fake.Trains, "steps: 1000")
	w.until("it has grown", w.runsOn(id, 2))
	w.run(20, 60)
	w.End(w.latest(id).GangID, exception)
	w.run(2, 1)
	w.expect(id, failed)
}

func TestAScriptThatCannotStartBesideItselfIsResizedCold(t *testing.T) {
	portTaken := backend.Exit{Failure: "worker 0 exited with status 1", LogTail: "OSError: [Errno 98] Address already in use"}
	for name, mishap := range map[string]func(*world, *fake.Run){
		"a port":          func(w *world, g *fake.Run) { w.End(g.GangID, portTaken) },
		"a lock, waiting": func(w *world, g *fake.Run) { w.Freeze(g.GangID) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "motley", 2)
			id := w.aboutToGrow(2, fake.Trains, "steps: 100000")
			w.runWith(id, 60, 10, func(g *fake.Run) {
				if g.Gated {
					mishap(w, g)
				}
			})
			if w.sizes(id) != "[1 2]" || w.starts(id) != 3 {
				t.Errorf("it was launched %d times, and ran on %s", w.starts(id), w.sizes(id))
			}
		})
	}
}

func TestNewWorkersThatHangCostTheJobLittle(t *testing.T) {
	t.Run("beside the old", func(t *testing.T) {
		w := newWorld(t, "motley", 2)
		id := w.aboutToGrow(2, fake.Trains, "steps: 100000")
		w.until("it stands by", func() bool { return w.job(id).Standby != nil })
		w.Say(w.latest(id).GangID, contrastive())
		w.Freeze(w.latest(id).GangID)
		w.run(60, 10)
		if r := w.job(id); w.sizes(id) != "[1]" || r.Standby != nil || !strings.Contains(r.FailedResizes[0].Failure, "hung") {
			t.Errorf("it ran on %s, and keeps %+v", w.sizes(id), r.FailedResizes)
		}
	})
	t.Run("in a cold start", func(t *testing.T) {
		w := newWorld(t, "motley", 2)
		id := w.aboutToGrow(2, fake.Trains, "steps: 100000, cold_start: true")
		w.until("it has grown", func() bool { return hasGrown(w.latest(id)) })
		w.Freeze(w.latest(id).GangID)
		w.run(20, 60)
		if w.sizes(id) != "[1 2 1]" {
			t.Errorf("it ran on %s", w.sizes(id))
		}
	})
}

func TestAShrinkThatFailsKeepsNoUrgentJobWaiting(t *testing.T) {
	w := newWorld(t, "motley", 2)
	id := w.submit(fake.Trains, "gpus: 1-2, steps: 100000, resumable: true")
	w.run(15, 1)
	urgent := w.submit(fake.Plain, "steps: 1000, priority: high")
	w.runWith(id, 15, 1, w.endIf(exception, standsBy))
	w.expect(urgent, job.Working)
	if !w.saw(ResizeFailed) || !w.runsOn(id, 1)() || !w.job(id).StartsCold {
		t.Errorf("it ran on %s, with events %v", w.sizes(id), w.events)
	}
}

func TestAFailedResizeDoesNotKeepAJobOnADrainedNode(t *testing.T) {
	w := newWorld(t, "motley", 2, 1)
	id := w.submit(fake.Trains, "gpus: 1-2, steps: 100000, resumable: true")
	w.run(15, 1)
	must(0, w.service.mark("n0", &store.Mark{}))
	w.runWith(id, 10, 1, w.endIf(exception, func(g *fake.Run) bool { return g.Nodes["n1"] > 0 }))
	if r := w.job(id); r.State != job.Queued || w.sizes(id) != "[2 1]" {
		t.Fatalf("it is %s, and ran on %s", r.State, w.sizes(id))
	}
	w.run(7, 600)
	w.until("it has tried again", w.runsOn(id, 1))
}
