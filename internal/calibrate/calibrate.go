// Package calibrate fits the cost model's constants to measured runs.
package calibrate

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/stat"
	"gonum.org/v1/gonum/stat/distuv"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// Run is a plan that was tried, and what was seen of it. Figures that were not measured are zero.
type Run struct {
	Workload cost.Workload
	Hardware cost.Hardware
	Plan     cost.Plan

	Step             units.Seconds
	Memory           units.Bytes
	Ran, OutOfMemory bool
	// Weight is how many runs this one counts as. Zero means 1.
	Weight float64
}

func (r *Run) weight() float64 { return cmp.Or(r.Weight, 1) }

// Predict estimates the run. A nil profile means the default.
func (r *Run) Predict(profile *cost.Profile) cost.Estimate {
	return cost.NewPredictor(r.Workload, profile).Predict(r.Hardware, r.Plan)
}

// Outcome is how one half of a calibration went.
type Outcome struct {
	Runs int `json:"runs"`
	// Before and After are median errors. After is on runs that each fit did not see.
	Before float64 `json:"error_before"`
	After  float64 `json:"error_after"`
	// Changed is false if the runs gave too little reason to leave the constants that the fit began with.
	Changed bool `json:"changed"`
}

// mostRuns bounds the time that a calibration takes. More runs than this would hardly change it.
const mostRuns = 1500

// Calibrate fits time and memory. Each fit is kept only if it predicts runs that it did not see
// better than the default profile does, by more than chance would explain.
func Calibrate(runs []Run) (profile *cost.Profile, time, memory Outcome) {
	profile = profile.Clone()
	for _, gpu := range typesOf(runs) {
		profile.Speeds[gpu.Name] = 1
	}
	// Memory comes first, because a full GPU is slower.
	sized := thin(sized(runs))
	profile, misses, memory := memoryTarget().validate(profile, sized)
	if !memory.Changed && slices.ContainsFunc(sized, func(r Run) bool { return r.OutOfMemory }) {
		// Running out of memory is a fact, not a noisy figure, so even one such run may be acted on.
		if fitted := memoryTarget().fit(profile, sized, 2); miscalled(fitted, sized) < miscalled(profile, sized) {
			profile, memory.Changed = fitted, true
		}
	}
	var measured []float64
	for i := range sized {
		if sized[i].Memory > 0 {
			measured = append(measured, misses[i])
		}
	}
	profile.Memory = narrowed(profile.Memory, measured)

	profile, misses, time = timeTarget(runs, true).validate(profile, thin(timed(runs)))
	profile.Time = narrowed(profile.Time, misses)

	return profile, time, memory
}

func miscalled(profile *cost.Profile, runs []Run) (count int) {
	for i := range runs {
		if e := runs[i].Predict(profile); e.Fits() == runs[i].OutOfMemory {
			count++
		}
	}
	return count
}

// Follow fits time to one job's own steps. They are the very thing to predict, so they are believed
// however few. A script may do any amount of work beyond its model's, and would on every type that it can use.
func Follow(from *cost.Profile, runs []Run, types []string) *cost.Profile {
	t, script := timeTarget(runs, false), speedKnob(types[0])
	from, script.Doubt = from.OrDefault(), 1
	script.set = func(p *cost.Profile, v float64) {
		for _, gpu := range types {
			p.Speeds[gpu] = from.Speed(gpu) * v / from.Speed(types[0])
		}
	}
	t.knobs = append(t.knobs, script)
	return t.fit(from, runs, 2)
}

// FitDefaults fits a profile from first guesses, with no factor for any one GPU type.
func FitDefaults(runs []Run) *cost.Profile {
	const freedom = 1.5
	return timeTarget(runs, false).fit(memoryTarget().fit(cost.Unfitted(), sized(runs), freedom), timed(runs), freedom)
}

func timed(runs []Run) []Run {
	return slices.DeleteFunc(slices.Clone(runs), func(r Run) bool { return r.Step == 0 || r.OutOfMemory })
}

func sized(runs []Run) []Run {
	return slices.DeleteFunc(slices.Clone(runs), func(r Run) bool { return !r.Ran && !r.OutOfMemory })
}

func thin(runs []Run) []Run {
	kept := make([]Run, min(len(runs), mostRuns))
	for i := range kept {
		kept[i] = runs[i*len(runs)/len(kept)]
	}
	return kept
}

func typesOf(runs []Run) []cluster.GPU {
	var types []cluster.GPU
	for i := range runs {
		for _, n := range runs[i].Hardware.Nodes {
			if !slices.ContainsFunc(types, func(g cluster.GPU) bool { return g.Name == n.GPU.Name }) {
				types = append(types, n.GPU)
			}
		}
	}
	return types
}

func timeTarget(runs []Run, byType bool) target {
	t := target{knobs: constantKnobs(0, cost.ActivationCopies), noise: timeNoise}
	t.miss = func(r *Run, e cost.Estimate) float64 { return math.Log(float64(e.Step / r.Step)) }
	var generations []string
	for _, gpu := range typesOf(runs) {
		if byType {
			t.knobs = append(t.knobs, speedKnob(gpu.Name))
		}
		if gpu.Generation != "" && !slices.Contains(generations, gpu.Generation) {
			generations, t.knobs = append(generations, gpu.Generation), append(t.knobs, kernelKnobs(gpu.Generation)...)
		}
	}
	return t
}

// timeNoise keeps some doubt about a few runs that happen to be matched closely.
func timeNoise(misses []float64) float64 {
	const usual, worth = 0.05, 2
	n, typical := float64(len(misses)), MedianSize(misses)
	return math.Sqrt((n*typical*typical + worth*usual*usual) / (n + worth))
}

func memoryTarget() target {
	const noise = 0.05
	return target{
		knobs: constantKnobs(cost.ActivationCopies, len(cost.Definitions)), miss: memoryMiss,
		noise: func([]float64) float64 { return noise },
	}
}

// memoryMiss takes a run with no figure as a bound: it needed less than there is, or more.
func memoryMiss(r *Run, e cost.Estimate) float64 {
	const margin = 0.03
	switch {
	case r.OutOfMemory:
		return min(0, math.Log(e.Fill)-margin)
	case r.Memory > 0:
		return math.Log(float64(e.Memory / r.Memory))
	}
	return max(0, math.Log(e.Fill)+margin)
}

// validate chooses by cross-validation how freely to fit, if at all. It returns the misses to expect.
func (t target) validate(from *cost.Profile, runs []Run) (*cost.Profile, []float64, Outcome) {
	before := make([]float64, len(runs))
	for i := range runs {
		before[i] = t.miss(&runs[i], runs[i].Predict(from))
	}
	misses, chosen := before, 0.0
	for _, freedom := range []float64{0.5, 2} {
		if len(runs) < 2 {
			break
		}
		if after := t.crossValidate(from, runs, freedom); surelyBetter(after, before) && loss(after) < loss(misses) {
			misses, chosen = after, freedom
		}
	}
	if chosen > 0 {
		from = t.fit(from, runs, chosen)
	}
	return from, misses, Outcome{Runs: len(runs), Before: medianError(before), After: medianError(misses), Changed: chosen > 0}
}

func (t target) crossValidate(from *cost.Profile, runs []Run, freedom float64) []float64 {
	const few = 12
	folds, misses := len(runs), make([]float64, len(runs))
	if folds > few {
		folds = 3
	}
	for fold := range folds {
		var seen []Run
		for i := range runs {
			if i%folds != fold {
				seen = append(seen, runs[i])
			}
		}
		fitted := t.fit(from, seen, freedom)
		for i := fold; i < len(runs); i += folds {
			misses[i] = t.miss(&runs[i], runs[i].Predict(fitted))
		}
	}
	return misses
}

// harm grows ever more slowly with a miss, so that a few wild runs decide nothing.
func harm(miss float64) float64 { return math.Log1p(math.Abs(miss) / 0.1) }

func loss(misses []float64) float64 {
	total := 0.0
	for _, miss := range misses {
		total += harm(miss)
	}
	return total
}

// surelyBetter is a paired t-test over the runs on which the two differ. It asks for less
// proof where the typical miss was too large to be noise.
func surelyBetter(after, before []float64) bool {
	const beyondNoise = 0.4
	confidence := 0.985
	if MedianSize(nonzero(before)) > beyondNoise {
		confidence = 0.9
	}
	var gains []float64
	for i := range after {
		if after[i] != before[i] {
			gains = append(gains, harm(before[i])-harm(after[i]))
		}
	}
	if len(gains) < 2 {
		return false
	}
	n := float64(len(gains))
	mean, deviation := stat.MeanStdDev(gains, nil)
	return mean > distuv.StudentsT{Sigma: 1, Nu: n - 1}.Quantile(confidence)*stat.StdErr(deviation, n)
}

// nonzero leaves out bounds that were kept, which are no measure of error.
func nonzero(misses []float64) []float64 {
	return slices.DeleteFunc(slices.Clone(misses), func(miss float64) bool { return miss == 0 })
}

func medianError(misses []float64) float64 {
	errors := nonzero(misses)
	for i, miss := range errors {
		errors[i] = math.Expm1(miss)
	}
	return MedianSize(errors)
}

// MedianSize is the median of the absolute values, or 0 if there are none.
func MedianSize(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	sizes := make([]float64, len(values))
	for i, v := range values {
		sizes[i] = math.Abs(v)
	}
	slices.Sort(sizes)
	return (sizes[(len(sizes)-1)/2] + sizes[len(sizes)/2]) / 2
}

// RangeOf returns the range that holds four in five of these misses. Weights may be nil.
func RangeOf(misses, weights []float64) cost.Range {
	misses, weights = slices.Clone(misses), slices.Clone(weights)
	stat.SortWeighted(misses, weights)
	factor := func(p float64) float64 { return math.Exp(-stat.Quantile(p, stat.Empirical, misses, weights)) }
	return cost.Range{Low: min(1, factor(0.9)), High: max(1, factor(0.1))}
}

// narrowed moves a range towards that of the misses, the further the more of them there are.
func narrowed(old cost.Range, misses []float64) cost.Range {
	const worth = 8
	if len(misses) == 0 {
		return old
	}
	seen, share := RangeOf(misses, nil), float64(len(misses))/float64(len(misses)+worth)
	blend := func(a, b float64) float64 { return a * math.Pow(b/a, share) }
	return cost.Range{Low: blend(old.Low, seen.Low), High: blend(old.High, seen.High)}
}
