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
