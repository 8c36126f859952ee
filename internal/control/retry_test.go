package control

import (
	"errors"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
)

// cancelledJob has trained, and saved as it stopped.
func (w *world) cancelledJob() int64 {
	id := w.submit(fake.Trains, "steps: 30")
	w.until("it has made steps", func() bool { return w.job(id).Step == 4 })
	must(0, w.service.cancel(id))
	w.until("it is cancelled", w.is(id, cancelled))
	return id
}

func TestARetriedJobGoesOnFromItsCheckpointWhateverRestartsCome(t *testing.T) {
	for name, restarts := range map[string]struct{ before, after bool }{"none": {}, "before": {before: true}, "after": {after: true}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "motley", 2)
			id := w.cancelledJob()
			if restarts.before {
				w.restart()
			} else {
				w.submit(fake.Plain, "")
			}
			saved := w.job(id).SavedStep
			must(0, w.service.retry(id, Retry{}))
			if err := w.service.retry(id, Retry{}); !errors.Is(err, ErrConflict) {
				t.Errorf("a second retry gave %v", err)
			}
			if restarts.after {
				w.restart()
			}
			must(w.service.task(id))
			w.until("it succeeds", w.is(id, succeeded))
			if told := w.toldSavedStep(); told != saved || saved < 4 || len(w.job(id).History) != 2 || w.starts(id) != 2 {
				t.Errorf("it saved step %d, was told %d, and has the history %+v", saved, told, w.job(id).History)
			}
		})
	}
}

func TestARetryForgetsOnlyWhatNoLongerHolds(t *testing.T) {
	for name, how := range map[string]Retry{"same": {}, "fresh": {Fresh: true}, "new code": {NewCode: true, Snapshot: "new"}} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "motley", 1)
			r := w.job(w.cancelledJob())
			r.Setbacks, r.Held, r.Refused = 3, true, []plan.Feature{plan.FSDP}
			r.FailedResizes, r.Warnings = []job.FailedResize{{Failure: "it crashed"}}, []job.Warning{{Cause: job.SaveFailed}}
			must(0, w.config.Store.Save(r))
			must(0, w.service.retry(r.ID, how))
			r = w.job(r.ID)
			if r.State != job.Queued || r.FinalState != "" || r.Held || r.Setbacks != 0 || r.Spec.Snapshot != how.Snapshot {
				t.Errorf("it is %+v, with the code %q", r, r.Spec.Snapshot)
			}
			if same := name == "same"; r.UsesPackage() != same || len(r.Refused) > 0 != same || len(r.Speeds) > 0 != same || len(r.FailedResizes) > 0 != same {
				t.Errorf("it is taken to have shown %+v", r.Experience)
			}
			if r.SavedStep == 0 != how.Fresh || r.Step != r.SavedStep || r.Spec.FreshAt == 2 != how.Fresh || len(r.Warnings) == 0 != how.Fresh {
				t.Errorf("it is at %+v, and began anew at start %d", r.Progress, r.Spec.FreshAt)
			}
		})
	}
}

func TestRunningAgainKeepsTheCheckpointAndForgetsChangedCode(t *testing.T) {
	w := newWorld(t, "motley", 1)
	earlier := w.job(w.cancelledJob())
	earlier.Spec.Snapshot = "first"
	must(0, w.config.Store.Respecify(earlier))
	again := func(code string, reuse Reuse) *job.Record {
		spec := *earlier.Spec
		spec.Snapshot = code
		return must(w.runner().continued(job.NewRecord(&spec, "", w.Now()), reuse))
	}
	if r := again("first", IfUnchanged); r.SavedStep != earlier.SavedStep || !r.UsesPackage() {
		t.Errorf("with the same code, it is %+v", r)
	}
	if r := again("second", IfUnchanged); r.SavedStep != earlier.SavedStep || r.UsesPackage() || r.Spec.Snapshot != "second" {
		t.Errorf("with other code, it is %+v", r)
	}
	if r := again("first", Never); r.SavedStep != 0 || r.ID != 0 {
		t.Errorf("started afresh, it is %+v", r)
	}
}
