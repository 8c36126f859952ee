package job

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/units"
)

func TestQuotasAddUpAndEndWithinAStepOfEachOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		total, each := rapid.IntRange(0, 1<<30).Draw(t, "total"), rapid.SliceOfN(rapid.Float64Range(1e-3, 1e3), 1, 9).Draw(t, "each")
		quotas, left := Divide(total, each, 0, total), total
		for i, quota := range quotas {
			left -= quota
			if float64(quota+1)*each[i] < longest(quotas, each)*(1-1e-12) {
				t.Fatalf("worker %d of %v has time for another step", i, quotas)
			}
		}
		if left != 0 {
			t.Fatalf("%d are left over", left)
		}
	})
}

func TestSharesEndAsSoonAsAnyCould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		each, total := rapid.SliceOfN(rapid.Float64Range(0.1, 10), 3, 3).Draw(t, "each"), rapid.IntRange(3, 30).Draw(t, "total")
		most, best := rapid.IntRange((total+2)/3, total).Draw(t, "most"), math.Inf(1)
		for a := 1; a <= most; a++ {
			for b := max(1, total-a-most); b <= most && a+b < total; b++ {
				best = min(best, longest([]int{a, b, total - a - b}, each))
			}
		}
		got := Divide(total, each, 1, most)
		if got[0]+got[1]+got[2] != total || slices.Min(got) < 1 || slices.Max(got) > most || longest(got, each) > best*(1+1e-9) {
			t.Fatalf("%v takes %v, but %v can be had", got, longest(got, each), best)
		}
	})
}

func TestSharesChangeForALastingSlownessOnly(t *testing.T) {
	var balancer Balancer
	var answers []string
	for _, slowness := range []units.Seconds{1, 3, 1, 1.05, 1.05, 1.05, 2, 2, 2} {
		answers = append(answers, fmt.Sprint(balancer.Observe(Report{Shares: []int{12, 12}, Busy: []units.Seconds{1, slowness}}, 24)))
	}
	if got := fmt.Sprint(answers); got != "[[] [] [] [] [] [] [] [] [16 8]]" {
		t.Errorf("got %s", got)
	}
}

func TestATargetLossSetsTheLengthOfAJob(t *testing.T) {
	for steps, want := range map[int]int{50_000: 9500, 0: 9500, 5000: 5000} {
		r := &Record{Spec: &Spec{TargetLoss: 0.4}, Progress: Progress{Steps: steps}}
		for step := 1; step <= 2000; step++ {
			r.Learn(1, Report{Event: Stepped, Step: step, Loss: new(1/(0.001*float64(step)+0.5) + 0.3)})
		}
		if got := r.Length(); math.Abs(float64(got)/float64(want)-1) > 0.01 || len(r.Losses) > 200 {
			t.Errorf("with %d steps, it ends at %d, from %d losses", steps, got, len(r.Losses))
		}
	}
}

func TestAFewSlowSecondsHardlyChangeTheMeasuredSpeed(t *testing.T) {
	r := &Record{Spec: &Spec{}, History: make([]Generation, 1)}
	for _, step := range append(slices.Repeat([]units.Seconds{1}, 60), 2, 2, 2) {
		r.Learn(1, Report{Event: Stepped, StepTime: step})
	}
	if got := r.Speeds[0].Step; got <= 1 || got > 1.15 {
		t.Errorf("got %v", got)
	}
}
