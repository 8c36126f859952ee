package doubling

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

func TestTheSpeedFitIsNonNegativeAndPredictsUnseenSizes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		truth := make(speedCurve, 4)
		for c := range truth {
			truth[c] = float64(rapid.IntRange(0, 100).Draw(t, "weight")) / 10
		}
		var exact, noisy []sample
		for _, gpus := range []int{1, 2, 4, 8}[:rapid.IntRange(fewestPoints, 4).Draw(t, "sizes")] {
			exact = append(exact, sample{gpus, truth.step(gpus)})
			noisy = append(noisy, sample{gpus, units.Seconds(rapid.IntRange(1, 100).Draw(t, "step"))})
		}
		fitted := fitSpeed(exact)
		if slices.Min(fitted) < 0 || slices.Min(fitSpeed(noisy)) < 0 {
			t.Fatalf("a weight of %v or %v is negative", fitted, fitSpeed(noisy))
		}
		for _, gpus := range []int{3, 16, 64} {
			if got, want := fitted.step(gpus), truth.step(gpus); math.Abs(float64(got-want)) > 1e-6 {
				t.Fatalf("on %d GPUs it predicts %v, want %v", gpus, got, want)
			}
		}
	})
}

func TestTheLossFitFindsTheLastStepOrFallsBack(t *testing.T) {
	const stated = 50_000
	for _, test := range []struct {
		name string
		loss func(step float64) float64
		end  float64
	}{
		{"falling", func(step float64) float64 { return 1/(0.001*step+0.5) + 0.3 }, 9500},
		{"levelling off above the target", func(step float64) float64 { return 1/(0.001*step+0.5) + 0.6 }, stated},
		{"flat", func(float64) float64 { return 2 }, stated},
		{"rising", func(step float64) float64 { return 1 + step }, stated},
		{"diverged", func(float64) float64 { return math.NaN() }, stated},
	} {
		job := &sched.Job{Steps: stated, Done: 1000, TargetLoss: 0.4}
		for step := 100.0; step <= job.Done; step += 100 {
			job.Losses = append(job.Losses, sched.Loss{Step: step, Value: test.loss(step)})
		}
		if end := job.Done + stepsLeft(job); !(math.Abs(end/test.end-1) < 0.01) {
			t.Errorf("%s: it ends at step %v, want %v", test.name, end, test.end)
		}
	}
}
