package runs

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"slices"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/reference"
)

var refit = flag.Bool("refit", false, "fit the default profile again, and write it")

var sources = []string{"llm_foundry", "megatron", "torchtitan", "sailor", "nanotron"}

func published(tb testing.TB, source string, profile *cost.Profile) []calibrate.Run {
	file := input.NewFile(source, reference.Text(tb, "data", "measured", source+".csv"))
	runs, err := Reader{Catalog: cluster.Builtin(), Profile: profile}.Read(file)
	if err != nil {
		tb.Fatal(err)
	}
	return Measured(runs)
}

func keep(runs []calibrate.Run, wanted func(calibrate.Run) bool) []calibrate.Run {
	return slices.DeleteFunc(slices.Clone(runs), func(r calibrate.Run) bool { return !wanted(r) })
}

// tuned is the subset of the nanotron sweep that its notes advise for absolute error.
func tuned(r calibrate.Run) bool {
	return r.Ran && r.Plan.TP <= 8 && r.Plan.MicroBatch*r.Workload.SeqLen*r.Workload.Model.Shape.Hidden/r.Plan.TP >= 1<<23
}

func judged(source string, runs []calibrate.Run) []calibrate.Run {
	return keep(runs, func(r calibrate.Run) bool { return source != "nanotron" || tuned(r) })
}

// ratios returns predicted over measured, for the runs that have each figure.
func ratios(runs []calibrate.Run, profile *cost.Profile) (time, memory []float64) {
	for _, r := range runs {
		e := r.Predict(profile)
		if r.Step > 0 {
			time = append(time, float64(e.Step/r.Step))
		}
		if r.Memory > 0 {
			memory = append(memory, float64(e.Memory/r.Memory))
		}
	}
	return time, memory
}

func percentOff(ratios []float64) float64 {
	errors := make([]float64, len(ratios))
	for i, ratio := range ratios {
		errors[i] = ratio - 1
	}
	return 100 * calibrate.MedianSize(errors)
}

func timeError(runs []calibrate.Run, profile *cost.Profile) float64 {
	time, _ := ratios(runs, profile)
	return percentOff(time)
}

func percentWithin(ratios []float64, r cost.Range) float64 {
	outside := func(ratio float64) bool { return 1/ratio < r.Low || 1/ratio > r.High }
	return 100 * float64(len(slices.DeleteFunc(slices.Clone(ratios), outside))) / float64(len(ratios))
}

// fitWithout fits the default constants to every source but one. Sources weigh the same whatever
// their size, because the runs of each share one software stack and so are far from independent.
func fitWithout(tb testing.TB, left string) *cost.Profile {
	const timeWorth, memoryWorth, untunedShare = 60, 8, 0.15
	var all []calibrate.Run
	for _, source := range slices.DeleteFunc(slices.Clone(sources), func(s string) bool { return s == left }) {
		runs := published(tb, source, cost.Unfitted())
		judgedRuns := float64(len(judged(source, runs)))
		for _, r := range runs {
			time, memory := r, r
			time.Ran, time.OutOfMemory, time.Weight = false, false, timeWorth/judgedRuns
			if source == "nanotron" && !tuned(r) {
				time.Weight *= untunedShare
			}
			// Few sources give memory at all, so there the larger count for more.
			memory.Step, memory.Weight = 0, memoryWorth/math.Sqrt(float64(len(runs)))
			if gpu := r.Hardware.Nodes[0].GPU; source == "sailor" && r.Memory > 0 { // whose figures include the driver's share
				memory.Memory -= gpu.Memory - gpu.Usable()
				memory.Weight /= 4
			}
			all = append(all, time, memory)
		}
	}
	return calibrate.FitDefaults(all)
}

// The ranges come from each source's errors under constants fitted without it, as a new user's runs would be.
func TestRefitTheDefaultProfile(t *testing.T) {
	if !*refit {
		t.Skip("give -refit to fit the default profile again")
	}
	var misses, weights [2][]float64
	for _, source := range sources {
		without := fitWithout(t, source)
		time, memory := ratios(judged(source, published(t, source, without)), without)
		for i, ratios := range [][]float64{time, memory} {
			for _, ratio := range ratios {
				misses[i], weights[i] = append(misses[i], math.Log(ratio)), append(weights[i], 1/float64(len(ratios)))
			}
		}
	}
	profile := fitWithout(t, "")
	profile.Time, profile.Memory = calibrate.RangeOf(misses[0], weights[0]), calibrate.RangeOf(misses[1], weights[1])
	text, err := json.MarshalIndent(profile, "", "  ")
	if err == nil {
		err = os.WriteFile("../../plan/cost/default.json", append(text, '\n'), 0o644)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func mixedRuns(tb testing.TB, profile *cost.Profile) []calibrate.Run {
	return keep(published(tb, "sailor", profile), func(r calibrate.Run) bool { return len(r.Hardware.Nodes) > 1 })
}

// sweepScores judges a sweep: the error in memory, the share of runs called right as fitting or not,
// and how near the plan predicted fastest comes to the fastest measured, all in percent.
func sweepScores(runs []calibrate.Run, profile *cost.Profile) (memory, called, chosen float64) {
	type setting struct {
		model string
		gpus  int
	}
	type race struct{ fastest, predicted, measured float64 }
	races := map[setting]race{}
	for _, r := range runs {
		e := r.Predict(profile)
		if e.Fits() == r.Ran {
			called += 100 / float64(len(runs))
		}
		if key := (setting{r.Workload.Model.Name, r.Plan.GPUs()}); r.Ran {
			best, seen := races[key]
			if !seen || float64(e.Step) < best.predicted {
				best.predicted, best.measured = float64(e.Step), float64(r.Step)
			}
			best.fastest = max(best.fastest, 1/float64(r.Step))
			races[key] = best
		}
	}
	for _, best := range races {
		chosen += 100 / best.measured / best.fastest / float64(len(races))
	}
	_, sizes := ratios(runs, profile)
	return percentOff(sizes), called, chosen
}

// plan prints a likely range beside each step time. That is misleading unless most runs of every stack fall in it.
func TestMostPublishedRunsAreInTheLikelyRange(t *testing.T) {
	groups := map[string][]calibrate.Run{"mixed GPUs": mixedRuns(t, nil)}
	for _, source := range sources {
		groups[source] = judged(source, published(t, source, nil))
	}
	for name, runs := range groups {
		time, _ := ratios(runs, nil)
		if got := percentWithin(time, (*cost.Profile)(nil).OrDefault().Time); got <= 50 {
			t.Errorf("%s: %.0f%% of runs are in the range, and the median error is %.1f%%", name, got, percentOff(time))
		}
	}
}

// To stand in for a sweep, the planner should be wrong about a fit at most once in ten, and give up at most a tenth of speed or memory.
func TestThePlannerStandsInForASweep(t *testing.T) {
	if memory, called, chosen := sweepScores(published(t, "nanotron", nil), nil); memory > 10 || called < 90 || chosen < 90 {
		t.Errorf("memory is %.1f%% off, %.1f%% of runs are called right, and the choice has %.1f%% of the best speed", memory, called, chosen)
	}
}

func BenchmarkPublishedRuns(b *testing.B) {
	for _, source := range sources {
		b.Run(source, func(b *testing.B) {
			runs, without := published(b, source, nil), fitWithout(b, source)
			time, _ := ratios(judged(source, runs), nil)
			unseen, _ := ratios(judged(source, published(b, source, without)), without)
			b.ReportMetric(float64(len(time)), "runs")
			b.ReportMetric(percentOff(time), "%time-error")
			b.ReportMetric(percentOff(unseen), "%time-error-unseen")
			b.ReportMetric(percentWithin(unseen, (*cost.Profile)(nil).OrDefault().Time), "%in-range-unseen")
			memory, called, chosen := sweepScores(runs, nil)
			b.ReportMetric(called, "%fit-called")
			if memory > 0 {
				b.ReportMetric(memory, "%memory-error")
				memory, _, _ = sweepScores(runs, without)
				b.ReportMetric(memory, "%memory-error-unseen")
			}
			switch source {
			case "nanotron":
				b.ReportMetric(chosen, "%of-fastest")
			case "sailor":
				b.ReportMetric(timeError(mixedRuns(b, nil), nil), "%mixed-error")
				b.ReportMetric(timeError(mixedRuns(b, without), without), "%mixed-error-unseen")
			}
		})
	}
}
