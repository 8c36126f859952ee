package control

import (
	"encoding/json"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/job"
)

// toldSavedStep is what the latest gang's MOTLEY_PLAN says of the job's checkpoints.
func (w *world) toldSavedStep() int {
	gangs := w.Gangs()
	var told struct {
		SavedStep int `json:"saved_step"`
	}
	if err := json.Unmarshal([]byte(gangs[len(gangs)-1].Variables("cpu", "")["MOTLEY_PLAN"]), &told); err != nil {
		w.Fatal(err)
	}
	return told.SavedStep
}

func TestWorkersAreToldTheStepThatWasSaved(t *testing.T) {
	w := newWorld(t, "motley", 1)
	id := w.submit(fake.Trains, "steps: 100")
	w.until("it has made steps", func() bool { return w.job(id).Step == 4 })
	if told := w.toldSavedStep(); told != 0 {
		t.Errorf("the first start was told of a checkpoint at step %d", told)
	}
	if err := w.service.hold(id, true); err != nil {
		t.Fatal(err)
	}
	w.until("it is held", w.is(id, job.Held))
	saved := w.job(id).SavedStep
	if err := w.service.hold(id, false); err != nil {
		t.Fatal(err)
	}
	w.until("it runs again", w.runsOn(id, 1))
	if told := w.toldSavedStep(); told != saved || saved < 4 {
		t.Errorf("it saved step %d, and was told %d", saved, told)
	}
}
