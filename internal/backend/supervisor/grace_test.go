package supervisor

import (
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

func TestASupervisorsOwnStopHonoursAGivenGrace(t *testing.T) {
	for given, want := range map[bool]units.Seconds{true: 300, false: 10} {
		launch := &backend.Launch{Spec: &job.Spec{Grace: 300, GraceGiven: given}}
		s := supervisor{Order: NewOrder(launch, Folder(t.TempDir()), "cpu", "")}
		if got := s.ownGrace(); got != want || s.Saves {
			t.Errorf("with a grace given (%t), it has %v s, and is taken to resume (%t)", given, got, s.Saves)
		}
	}
}

// A supervisor reads the file only now and then, and a backend times a lost supervisor's workers by it.
func TestALaterStopCannotLengthenTheGrace(t *testing.T) {
	order := Order{Folder: Folder(t.TempDir())}
	if err := order.Prepare(nil); err != nil {
		t.Fatal(err)
	}
	for _, grace := range []units.Seconds{3600, 0, 60} {
		if err := order.Folder.Stop(grace); err != nil {
			t.Fatal(err)
		}
	}
	if grace, stopped := order.Folder.StopGrace(); !stopped || grace != 0 {
		t.Errorf("it has %v s, and is stopped (%t)", grace, stopped)
	}
}
