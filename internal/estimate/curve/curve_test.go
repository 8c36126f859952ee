package curve

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/units"
)

func TestTheSpeedFitIsNonNegativeAndPredictsUnseenSizes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		truth := make(Speed, 4)
		for c := range truth {
			truth[c] = float64(rapid.IntRange(0, 100).Draw(t, "weight")) / 10
		}
		var exact, noisy []Timing
		for _, gpus := range []int{1, 2, 4, 8}[:rapid.IntRange(FewestPoints, 4).Draw(t, "sizes")] {
			exact = append(exact, Timing{gpus, truth.Step(gpus)})
			noisy = append(noisy, Timing{gpus, units.Seconds(rapid.IntRange(1, 100).Draw(t, "step"))})
		}
		fitted := FitSpeed(exact)
		if slices.Min(fitted) < 0 || slices.Min(FitSpeed(noisy)) < 0 {
			t.Fatalf("a weight of %v or %v is negative", fitted, FitSpeed(noisy))
		}
		for _, gpus := range []int{3, 16, 64} {
			if got, want := fitted.Step(gpus), truth.Step(gpus); math.Abs(float64(got-want)) > 1e-6 {
				t.Fatalf("on %d GPUs it predicts %v, want %v", gpus, got, want)
			}
		}
	})
}

func TestTheLossFitFindsTheLastStepIfThereIsOne(t *testing.T) {
	const never = 0
	for _, test := range []struct {
		name string
		loss func(step float64) float64
		end  float64
	}{
		{"falling", func(step float64) float64 { return 1/(0.001*step+0.5) + 0.3 }, 9500},
		{"levelling off above the target", func(step float64) float64 { return 1/(0.001*step+0.5) + 0.6 }, never},
		{"flat", func(float64) float64 { return 2 }, never},
		{"rising", func(step float64) float64 { return 1 + step }, never},
		{"diverged", func(float64) float64 { return math.NaN() }, never},
	} {
		var losses []Loss
		for step := 100.0; step <= 1000; step += 100 {
			losses = append(losses, Loss{step, test.loss(step)})
		}
		if end, ok := Reaches(losses, 0.4); ok != (test.end != never) || math.Abs(end-test.end) > 0.01*test.end {
			t.Errorf("%s: it ends at step %v, want %v", test.name, end, test.end)
		}
	}
}
