package runs

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"gonum.org/v1/gonum/stat"

	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/units"
)

func shuffled(runs []calibrate.Run, random *rand.Rand) []calibrate.Run {
	runs = slices.Clone(runs)
	random.Shuffle(len(runs), func(i, j int) { runs[i], runs[j] = runs[j], runs[i] })
	return runs
}

// Each half is calibrated on in turn, untuned and out-of-memory runs included, and judged on the other.
func BenchmarkCalibratedOnHalf(b *testing.B) {
	for _, source := range []string{"llm_foundry", "nanotron"} {
		b.Run(source, func(b *testing.B) {
			runs := shuffled(published(b, source, nil), rand.New(rand.NewPCG(1, 1)))
			halves := [][]calibrate.Run{runs[:len(runs)/2], runs[len(runs)/2:]}
			var time []float64
			within := 0.0
			for i, half := range halves {
				profile := calibrated(half)
				tested, _ := ratios(judged(source, halves[1-i]), profile)
				all, _ := ratios(halves[1-i], profile)
				time, within = append(time, tested...), within+percentWithin(all, profile.Time)/2
			}
			b.ReportMetric(percentOff(time), "%time-error")
			b.ReportMetric(within, "%in-range")
		})
	}
}

// reportChanges gives what calibration added to an error, in points, over many draws.
func reportChanges(b *testing.B, changes []float64) {
	worse := slices.DeleteFunc(slices.Clone(changes), func(points float64) bool { return points <= 1 })
	b.ReportMetric(stat.Mean(changes, nil), "mean-points")
	b.ReportMetric(slices.Max(changes), "worst-points")
	b.ReportMetric(100*float64(len(worse))/float64(len(changes)), "%worse-by-a-point")
}

// A few runs are drawn and spoilt, and the median error in time is taken on the others.
func BenchmarkCalibratedOnFewOrNoisyRuns(b *testing.B) {
	const draws = 100
	for _, c := range []struct {
		name         string
		runs, copies int
		noise        float64
		wild, slower units.Seconds // factors on the first run, and on every run
	}{
		{"3-exact", 3, 1, 0, 1, 1}, {"7-exact", 7, 1, 0, 1, 1},
		{"3-noisy", 3, 1, 0.2, 1, 1}, {"7-noisy", 7, 1, 0.2, 1, 1},
		{"3-noisy-repeated", 3, 10, 0.2, 1, 1}, {"4-one-wild", 4, 1, 0, 10, 1},
		{"3-slower-1.5", 3, 1, 0, 1, 1.5}, {"5-slower-1.5", 5, 1, 0, 1, 1.5}, {"3-slower-2", 3, 1, 0, 1, 2},
	} {
		for _, source := range []string{"llm_foundry", "nanotron"} {
			b.Run(c.name+"/"+source, func(b *testing.B) {
				random := rand.New(rand.NewPCG(1, 1))
				var errors, changes []float64
				all := judged(source, published(b, source, nil))
				for i := range all {
					all[i].Step *= c.slower
				}
				for range draws {
					runs := shuffled(all, random)
					for i := range c.runs {
						runs[i].Step *= units.Seconds(math.Exp(c.noise * random.NormFloat64()))
					}
					runs[0].Step *= c.wild
					profile := calibrated(slices.Repeat(runs[:c.runs], c.copies))
					after := timeError(runs[c.runs:], profile)
					errors, changes = append(errors, after), append(changes, after-timeError(runs[c.runs:], nil))
				}
				b.ReportMetric(calibrate.MedianSize(errors), "%error")
				reportChanges(b, changes)
			})
		}
	}
}

// The error here is the share of all the sweep's runs that are called wrongly as fitting or not.
func BenchmarkCalibratedOnFailuresAlone(b *testing.B) {
	const draws, runs = 40, 10
	all, random := published(b, "nanotron", nil), rand.New(rand.NewPCG(1, 1))
	failures := keep(all, func(r calibrate.Run) bool { return r.OutOfMemory })
	_, before, _ := sweepScores(all, nil)
	var changes []float64
	for range draws {
		profile := calibrated(shuffled(failures, random)[:runs])
		_, after, _ := sweepScores(all, profile)
		changes = append(changes, before-after)
	}
	reportChanges(b, changes)
}
