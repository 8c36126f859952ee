package sim

import (
	"math"
	"testing"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/srtf"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/units"
)

// A policy with no memory must do from the middle of a run just what it went on to do.
func TestAForecastFromTheLastArrivalIsTheRestOfTheRun(t *testing.T) {
	s, err := scenario.Read(scenario.Source{Open: scenario.ExampleFiles(scenario.DefaultExample)}, scenario.Changes{})
	if err != nil {
		t.Fatal(err)
	}
	_, last := s.Arrivals()
	var full, rough map[int]Outlook
	var present int
	schedule, err := Run(t.Context(), s, srtf.Policy{}, Options{OnDecision: func(state *sched.State, _ *sched.Decision) {
		if state.Now == last {
			full, rough, present = Forecast(t.Context(), state, srtf.Policy{}, math.MaxInt), Forecast(t.Context(), state, srtf.Policy{}, 0), len(state.Jobs)
		}
	}})
	if err != nil || present < 2 || len(full) != present || len(rough) != present {
		t.Fatalf("of %d jobs, %d and %d have an outlook; %v", present, len(full), len(rough), err)
	}
	ends := map[int]units.Seconds{}
	for _, stint := range schedule.Stints {
		ends[stint.Job] = max(ends[stint.Job], stint.End)
	}
	for id, outlook := range full {
		if math.Abs(float64(outlook.End-ends[id])) > 1e-3 || outlook.Rough || !rough[id].Rough || rough[id].End <= last {
			t.Errorf("job %d ended at %.3f; the forecasts were %+v and %+v", id, ends[id], outlook, rough[id])
		}
	}
}
