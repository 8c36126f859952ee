package control

import (
	"fmt"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/model"
)

var outOfHostMemory = backend.Exit{Failure: "worker 0 ran out of host memory", Status: 137, Cause: job.OutOfHostMemory}

// modelledSpec names a built-in model.
func modelledSpec(program, name, fields string) *job.Spec {
	file := input.NewFile(program, fmt.Sprintf("{command: [%s], model: %s, seq_len: 512, %s}", program, name, fields))
	m, _ := model.Builtin(name)
	builtin := func(string) (model.Model, error) { return m, nil }
	return must(job.ReadSpec(file, func(string) string { return "/" }, builtin, nil))
}

func (w *world) submitModel(program, name, fields string) int64 {
	defer w.pass()
	record := job.NewRecord(modelledSpec(program, name, "batch: 8, "+fields), "ada", w.Now())
	must(w.service.Submit(record, ""))
	return record.ID
}

func TestWhatNoStartGetsPastFailsTheJobAtOnce(t *testing.T) {
	for _, cause := range []job.Cause{job.NotANumber, job.NoCheckpoint} {
		for _, stopping := range []bool{false, true} {
			t.Run(fmt.Sprint(cause, " ", stopping), func(t *testing.T) {
				w := newWorld(t, "motley", 2)
				id := w.aboutToGrow(2, fake.Trains, "steps: 1000, cold_start: true")
				w.until("it has grown", func() bool { return hasGrown(w.latest(id)) })
				saved := w.job(id).SavedStep
				must(0, w.service.hold(id, stopping))
				w.pass()
				w.End(w.latest(id).GangID, backend.Exit{Failure: "worker 0 gave up", Status: 1, Cause: cause})
				w.run(2, 1)
				w.expect(id, failed)
				if r := w.job(id); len(r.History) != 2 || r.SavedStep != saved || saved == 0 || len(w.service.loop.nodes.strikes) > 0 {
					t.Errorf("it ran on %s and saved step %d, with strikes %v", w.sizes(id), r.SavedStep, w.service.loop.nodes.strikes)
				}
			})
		}
	}
}

func TestHostMemoryIsNotTakenForAGPUs(t *testing.T) {
	w := newWorld(t, "motley", 1)
	id := w.submit(fake.Trains, "steps: 1000, batch: 8, retries: 2")
	w.runWith(id, 30, 1, w.endIf(outOfHostMemory, (*fake.Run).Ready))
	w.expect(id, failed)
	if r := w.job(id); len(r.History) != 3 || r.Current().Label != "ddp" || len(w.service.loop.nodes.strikes) > 0 {
		t.Errorf("it ran as %+v, with strikes %v", r.History, w.service.loop.nodes.strikes)
	}
}

func TestHostMemoryIsACPUSlotsOwn(t *testing.T) {
	w := newWorld(t, "motley", 1)
	w.Rebuild(must(cluster.ReadInline("1xcpu")))
	w.pass()
	id := w.submit(fake.Trains, "steps: 10, batch: 8, retries: 0")
	w.runWith(id, 30, 1, w.endIf(outOfHostMemory, func(g *fake.Run) bool { return g.Ready() && g.Entry.Pass > 4 }))
	w.expect(id, succeeded)
}

func TestAJobThatRunsOutOfHostMemoryStopsOffloading(t *testing.T) {
	w := newWorld(t, "motley", 4)
	w.submit(fake.Plain, "gpus: 3, steps: 30")
	id := w.submitModel(fake.Plain, "llama-2-7b", "gpus: 1-4, plans: [ddp, fsdp, recompute, offload], resumable: true, retries: 0, steps: 1000")
	if w.job(id).Current().Plan().OffloadCPUs == 0 {
		t.Fatalf("it starts as %v", w.job(id).Current().Shape)
	}
	w.runWith(id, 20, 1, w.endIf(outOfHostMemory, func(g *fake.Run) bool { return g.Entry.OffloadCPUs > 0 }))
	w.expect(id, job.Working)
	if r := w.job(id); len(r.History) != 2 || len(r.TooBig) > 0 || !w.saw(Limited) {
		t.Errorf("it ran as %+v", r.History)
	}
}

func TestAJobThatFitsOnlyWithThePackageIsStoppedIfItsScriptProvesPlain(t *testing.T) {
	for name, c := range map[string]struct {
		fields string
		happen func(*world, backend.GangID)
		fails  bool
	}{
		"it stays silent":       {"", func(*world, backend.GangID) {}, true},
		"it exits":              {"", func(w *world, g backend.GangID) { w.End(g, exception) }, true},
		"it runs out of memory": {"resumable: true", func(w *world, g backend.GangID) { w.End(g, outOfMemory) }, true},
		"it loads for long":     {"", func(w *world, g backend.GangID) { w.Say(g, job.Report{Event: job.Imported}) }, false},
		"its file lists plans":  {"plans: fsdp", func(*world, backend.GangID) {}, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "motley", 4)
			id := w.submitModel(fake.Plain, "llama-2-7b", "gpus: 4, steps: 1000, "+c.fields)
			c.happen(w, w.latest(id).GangID)
			w.pass()
			w.restart()
			w.run(8, 600)
			r := w.job(id)
			if stopped := r.State == job.Failed && strings.Contains(r.Failure, "list under plans"); stopped != c.fails || len(r.History) != 1 {
				t.Errorf("it is %s after %d starts: %s", r.State, len(r.History), r.Failure)
			}
		})
	}
}

func TestAPackageThatIsTooOldForItsPlanIsGivenAnother(t *testing.T) {
	for fields, want := range map[string]string{"plans: [ddp, zero1], gpus: 4": "ddp", "plan: zero1, gpus: 4": ""} {
		t.Run(fields, func(t *testing.T) {
			w := newWorld(t, "motley", 4)
			id := w.submitModel(fake.Trains, "gpt2-xl", "steps: 1000, "+fields)
			if first := w.latest(id).Entry.Shape.Label; first != "zero1" {
				t.Fatalf("it starts as %s", first)
			}
			w.until("it has left that plan", func() bool { return w.job(id).State == job.Failed || w.latest(id).Entry.Shape.Label == want })
			if failure := w.job(id).Failure; strings.Contains(failure, "does not know of zero1") != (want == "") {
				t.Errorf("with %s its failure is %q", fields, failure)
			}
		})
	}
}

func TestAPlainScriptThatSucceedsUnderAPlanThatItIgnoredIsOnlyWarned(t *testing.T) {
	w := newWorld(t, "motley", 4)
	id := w.submitModel(fake.Plain, "llama-2-7b", "gpus: 4, steps: 8")
	w.until("it succeeds", w.is(id, succeeded))
	if warnings := w.job(id).Warnings; len(warnings) != 1 || warnings[0].Cause != job.PlanIgnored {
		t.Errorf("got %+v", warnings)
	}
}

func TestWarningsAreKeptOncePerCauseUntilTheyAreMended(t *testing.T) {
	w := newWorld(t, "motley", 1)
	id := w.submit(fake.Trains, "steps: 1000")
	w.until("it trains", w.trains(id))
	for step := range 50 {
		w.Say(w.latest(id).GangID, job.Report{Event: job.Warned, Cause: job.SaveFailed, Step: step}, job.Report{Event: job.Warned, Cause: job.Cause(fmt.Sprint(step))})
	}
	w.Say(w.latest(id).GangID, job.Report{Event: job.Warned, Cause: job.StreamChanged, Step: 3})
	w.pass()
	w.restart()
	if warnings := w.job(id).Warnings; len(warnings) != 2 || warnings[0].Step != 49 || w.count(Warned) != 2 {
		t.Fatalf("after %d events it keeps %+v", w.count(Warned), warnings)
	}
	w.until("it saves", func() bool { return w.job(id).SavedStep > 0 })
	if warnings := w.job(id).Warnings; len(warnings) != 1 || warnings[0].Cause != job.StreamChanged {
		t.Errorf("after a save it keeps %+v", warnings)
	}
}

func TestAJobThatResumesBelowItsSavedStepIsWarnedOnce(t *testing.T) {
	damaged := job.Report{Event: job.Warned, Cause: job.DamagedCheckpoint, Step: 10, Steps: 4}
	for name, c := range map[string]struct {
		reports []job.Report
		want    string
	}{
		"without a word":     {[]job.Report{{Event: job.Ready, Step: 0, Steps: 1000}}, "went-back 10 0;"},
		"with its reason":    {[]job.Report{damaged, {Event: job.Ready, Step: 4, Steps: 1000}}, "damaged-checkpoint 10 4;"},
		"in another Trainer": {[]job.Report{{Event: job.Ready, Step: 5, Steps: 5}, {Event: job.Ready, Step: 2, Steps: 1000}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "motley", 1)
			id := w.submit(fake.Trains, "steps: 1000")
			w.until("it saves", func() bool { return w.job(id).SavedStep == 10 })
			w.End(w.latest(id).GangID, backend.Exit{Failure: "worker 0 was killed", Cause: job.Lost})
			w.pass()
			w.Say(w.latest(id).GangID, c.reports...)
			w.pass()
			got := ""
			for _, warning := range w.job(id).Warnings {
				got += fmt.Sprint(warning.Cause, " ", warning.Step, " ", warning.Back, ";")
			}
			if got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
