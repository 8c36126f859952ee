package sia

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/sched"
	. "github.com/motley-scheduler/motley/internal/sched/schedtest"
	"github.com/motley-scheduler/motley/internal/units"
)

func bruteForce(rows [][]choice, free []int) float64 {
	if len(rows) == 0 {
		return 0
	}
	best := bruteForce(rows[1:], free)
	for _, c := range rows[0] {
		c.spend(free, 1)
		if slices.Min(free) >= 0 {
			best = max(best, c.value+bruteForce(rows[1:], free))
		}
		c.spend(free, -1)
	}
	return best
}

func TestTheSolverEqualsBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		capacity := rapid.SliceOfN(rapid.IntRange(0, 6), 1, 2).Draw(t, "capacity")
		rows := make([][]choice, rapid.IntRange(0, 5).Draw(t, "jobs"))
		for i := range rows {
			for range rapid.IntRange(0, 3).Draw(t, "choices") {
				size := &sched.Size{Type: rapid.IntRange(0, len(capacity)-1).Draw(t, "type"), GPUs: 1 << rapid.IntRange(0, 2).Draw(t, "size")}
				rows[i] = append(rows[i], choice{size, float64(rapid.IntRange(-10, 100).Draw(t, "value")) / 100})
			}
		}
		got, free := 0.0, slices.Clone(capacity)
		for i, c := range solve(rows, capacity) {
			if c.size != nil && !slices.Contains(rows[i], c) {
				t.Fatalf("job %d is given %v, which is not one of its choices", i, c)
			}
			got += c.value
			c.spend(free, 1)
		}
		if want := bruteForce(rows, capacity); slices.Min(free) < 0 || math.Abs(got-want) > 1e-3 {
			t.Fatalf("got %v with %v GPUs free, want %v", got, free, want)
		}
	})
}

func TestTheRestartFactorFallsWithRestartsAndRecoversWithAge(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		age, restart := units.Seconds(rapid.IntRange(0, 5000).Draw(t, "age")), units.Seconds(rapid.IntRange(0, 250).Draw(t, "restart"))
		starts := rapid.IntRange(0, 30).Draw(t, "starts")
		factor, after, old := restartFactor(age, starts, restart), restartFactor(age, starts+1, restart), restartFactor(1e9, starts, restart)
		if factor < 0 || factor > 1 || after > factor || old < 0.9999 {
			t.Fatalf("the factor is %v, %v after another start, and %v when old", factor, after, old)
		}
	})
}

func TestAJobStartsAtItsLeastAndDoublesThroughConfigurations(t *testing.T) {
	c := Cluster("a:4", "a:4", "a:4")
	state := State(c, Job("j", Menu(c, "a:1=12", "a:2=6", "a:3=4", "a:4=3", "a:4+2=2", "a:4+4=1.5", "a:4+4+4=1"), 6))
	p := New()
	for _, want := range []string{"1(best-value)", "2(best-value)", "4(best-value)", "8(best-value)", "12(fastest)", "12(fastest)"} {
		Expect(t, p, state, "j="+want)
	}
}

func TestAJobThatHasRestartedOftenIsNotMovedForALittle(t *testing.T) {
	c := Cluster("a:2")
	for starts, want := range map[int]string{1: "j=2(fastest)", 5: "j=1(best-value)"} {
		state := State(c, Running(Job("j", Menu(c, "a:1=1.3", "a:2=1"), 1), 0, 1))
		state.Now, state.Jobs[0].Restart, state.Jobs[0].Starts = 1000, 100, starts
		Expect(t, New(), state, want)
	}
}

func TestTheFastTypeGoesToTheJobThatGainsMostFromIt(t *testing.T) {
	c := Cluster("fast:1", "slow:1")
	state := State(c, Job("indifferent", Menu(c, "fast:1=1", "slow:1=1.1"), 1), Job("keen", Menu(c, "fast:1=1", "slow:1=4"), 1))
	Step(t, New(), state)
	if TypeOf(state, 0) != "slow" || TypeOf(state, 1) != "fast" {
		t.Errorf("they run on %q and %q", TypeOf(state, 0), TypeOf(state, 1))
	}
}
