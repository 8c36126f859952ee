package estimate

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/estimate/curve"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// sample is the measured step time of an entry.
type sample struct {
	entry int
	step  units.Seconds
}

// fit returns each entry's step time in the light of the measurements. The cost model, or for a job with no model the ring
// model, is fitted to them, and each entry is then taken to be off by as much as the nearest measured one still is.
func fit(entries []plan.Entry, profile *cost.Profile, measured []plan.Measurement) []units.Seconds {
	var samples []sample
	for _, m := range measured {
		if i := slices.IndexFunc(entries, func(e plan.Entry) bool { return e.Shape == m.Shape }); i >= 0 && m.Step > 0 {
			samples = append(samples, sample{i, m.Step})
		}
	}
	fitted := make([]units.Seconds, len(entries))
	for i := range entries {
		fitted[i] = entries[i].Step
	}
	if len(samples) == 0 {
		return fitted
	}
	fitRings(entries, samples, fitted)
	fitProfile(entries, profile, samples, fitted)
	steps := make([]units.Seconds, len(entries))
	for i := range entries {
		nearest := slices.MinFunc(samples, func(a, b sample) int {
			return cmp.Compare(distance(entries[i].Shape, entries[a.entry].Shape), distance(entries[i].Shape, entries[b.entry].Shape))
		})
		steps[i] = fitted[i] / fitted[nearest.entry] * nearest.step
	}
	return steps
}

// fitRings replaces Amdahl's law in guessed steps by the ring model, wherever a type has been measured at several sizes.
func fitRings(entries []plan.Entry, samples []sample, steps []units.Seconds) {
	timings := map[string][]curve.Timing{}
	for _, s := range samples {
		if e := &entries[s.entry]; e.Workload == nil {
			plain := s.step / e.Step * plan.Amdahl(e.Shape.GPUs)
			timings[e.Shape.GPU] = append(timings[e.Shape.GPU], curve.Timing{GPUs: e.Shape.GPUs, Step: plain})
		}
	}
	for gpu, timed := range timings {
		smallest := slices.MinFunc(timed, func(a, b curve.Timing) int { return a.GPUs - b.GPUs }).GPUs
		if !slices.ContainsFunc(timed, func(t curve.Timing) bool { return t.GPUs != smallest }) {
			continue
		}
		ring := curve.FitSpeed(timed)
		for i := range entries {
			// Large gangs alone can be explained with no compute at all, so nothing smaller than was measured is taken to be faster.
			if shape := entries[i].Shape; shape.GPU == gpu {
				steps[i] *= max(ring.Step(shape.GPUs), ring.Step(max(shape.GPUs, smallest))) / plan.Amdahl(shape.GPUs)
			}
		}
	}
}

// fitProfile replaces predicted steps by those under the profile that best explains the samples.
func fitProfile(entries []plan.Entry, from *cost.Profile, samples []sample, steps []units.Seconds) {
	var runs []calibrate.Run
	for _, s := range samples {
		if e := &entries[s.entry]; e.Workload != nil {
			runs = append(runs, calibrate.Run{Workload: *e.Workload, Hardware: e.Hardware, Plan: e.Plan, Step: s.step / e.Scale})
		}
	}
	if len(runs) == 0 {
		return
	}
	var types []string
	for i := range entries {
		if gpu := entries[i].Hardware.Nodes[0].GPU.Name; !slices.Contains(types, gpu) {
			types = append(types, gpu)
		}
	}
	profile := calibrate.Follow(from, runs, types)
	predictors := map[*cost.Workload]*cost.Predictor{}
	for i := range entries {
		e := &entries[i]
		if e.Workload == nil {
			continue
		}
		if predictors[e.Workload] == nil {
			predictors[e.Workload] = cost.NewPredictor(*e.Workload, profile)
		}
		steps[i] = predictors[e.Workload].Predict(e.Hardware, e.Plan).Step * e.Scale
	}
}

// distance counts a change of type above any change of size, and a change of layout or plan below.
func distance(a, b plan.Shape) float64 {
	d := math.Abs(math.Log2(float64(a.GPUs) / float64(b.GPUs)))
	if a.GPU != b.GPU {
		d += 100
	}
	if a.Spread != b.Spread {
		d += 1e-6
	}
	if a.Label != b.Label {
		d += 1e-9
	}
	return d
}
