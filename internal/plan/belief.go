package plan

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/estimate/curve"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// sighting is a measured entry.
type sighting struct {
	entry int
	step  units.Seconds
}

// Believed returns the menu to schedule on. The cost model, or for a job with no model the ring model, is fitted
// to the measurements, and each entry is then taken to be off by as much as the nearest measured one still is.
func (e Entries) Believed(measured []Measurement) *sched.Menu {
	var seen []sighting
	for _, m := range measured {
		if i := slices.IndexFunc(e, func(entry Entry) bool { return entry.Shape == m.Shape }); i >= 0 && m.Step > 0 {
			seen = append(seen, sighting{i, m.Step})
		}
	}
	steps := e.onRings(seen)
	e.refit(seen, steps)
	options := make([]sched.Option, len(e))
	for i, entry := range e {
		options[i] = entry.Option
		if len(seen) > 0 {
			nearest := slices.MinFunc(seen, func(a, b sighting) int {
				return cmp.Compare(entry.Shape.distance(e[a.entry].Shape), entry.Shape.distance(e[b.entry].Shape))
			})
			options[i].Step = steps[i] / steps[nearest.entry] * nearest.step
		}
	}
	return sched.NewMenu(options)
}

// onRings returns each entry's step time, with Amdahl's law in the guessed ones replaced by the
// ring model wherever a type has been measured at several sizes.
func (e Entries) onRings(seen []sighting) []units.Seconds {
	timings := map[string][]curve.Timing{}
	for _, s := range seen {
		if entry := &e[s.entry]; entry.run == nil {
			plain := s.step / entry.Step * units.Seconds(amdahl(float64(entry.Shape.GPUs)))
			timings[entry.Shape.GPU] = append(timings[entry.Shape.GPU], curve.Timing{GPUs: entry.Shape.GPUs, Step: plain})
		}
	}
	rings := map[string]curve.Speed{}
	for gpu, timed := range timings {
		if slices.ContainsFunc(timed, func(t curve.Timing) bool { return t.GPUs != timed[0].GPUs }) {
			rings[gpu] = curve.FitSpeed(timed)
		}
	}
	steps := make([]units.Seconds, len(e))
	for i := range e {
		steps[i] = e[i].Step
		// Large gangs alone can be explained with no compute at all, so nothing smaller than was measured is taken to be faster.
		if ring, gpus := rings[e[i].Shape.GPU], e[i].Shape.GPUs; ring != nil {
			smallest := slices.MinFunc(timings[e[i].Shape.GPU], func(a, b curve.Timing) int { return a.GPUs - b.GPUs }).GPUs
			steps[i] *= max(ring.Step(gpus), ring.Step(max(gpus, smallest))) / units.Seconds(amdahl(float64(gpus)))
		}
	}
	return steps
}

// refit sets the steps of the predicted entries to those under the profile that best explains the sightings.
func (e Entries) refit(seen []sighting, steps []units.Seconds) {
	var runs []calibrate.Run
	var from *cost.Profile
	for _, s := range seen {
		if entry := &e[s.entry]; entry.run != nil {
			runs, from = append(runs, *entry.run), entry.profile
			runs[len(runs)-1].Step = s.step / entry.scale
		}
	}
	if len(runs) == 0 {
		return
	}
	var types []string
	for i := range e {
		if gpu := e[i].Hardware.Nodes[0].GPU.Name; !slices.Contains(types, gpu) {
			types = append(types, gpu)
		}
	}
	profile, predictors := calibrate.Follow(from, runs, types), map[int]*cost.Predictor{}
	for i := range e {
		if run := e[i].run; run != nil {
			if predictors[run.Workload.GlobalBatch] == nil {
				predictors[run.Workload.GlobalBatch] = cost.NewPredictor(run.Workload, profile)
			}
			steps[i] = predictors[run.Workload.GlobalBatch].Predict(run.Hardware, run.Plan).Step * e[i].scale
		}
	}
}

// distance counts a change of type above any change of size, and a change of plan below.
func (s Shape) distance(other Shape) float64 {
	d := math.Abs(math.Log2(float64(s.GPUs) / float64(other.GPUs)))
	if s.GPU != other.GPU {
		d += 100
	}
	if s.Recipe != other.Recipe {
		d += 1e-9
	}
	return d
}
