package gavel

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize/convex/lp"
	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/fifo"
	. "github.com/motley-scheduler/motley/internal/sched/schedtest"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
)

func drawProgram(t *rapid.T) (claims []claim, capacity []float64) {
	number := func(label string, low, high int) float64 { return float64(rapid.IntRange(low, high).Draw(t, label)) }
	for range rapid.IntRange(1, 4).Draw(t, "types") {
		capacity = append(capacity, number("capacity", 1, 12))
	}
	for range rapid.IntRange(1, 7).Draw(t, "claims") {
		c := claim{gpus: number("gpus", 1, 4), count: number("count", 1, 3), gains: []float64{number("gain", 1, 20)}}
		for range capacity[1:] {
			c.gains = append(c.gains, number("gain", 0, 20))
		}
		c.share = make([]float64, len(capacity))
		claims = append(claims, c)
	}
	return claims, capacity
}

// simplexLevel solves the program as written, with a variable for each share, the level, and each row's slack.
func simplexLevel(claims []claim, capacity []float64) (float64, error) {
	n, types := len(claims), len(capacity)
	rows, level := 2*n+types, n*types
	a, limits, costs := mat.NewDense(rows, level+1+rows, nil), make([]float64, rows), make([]float64, level+1+rows)
	var slacks []int
	for row := range rows {
		a.Set(row, level+1+row, 1)
		slacks = append(slacks, level+1+row)
	}
	for i, c := range claims {
		a.Set(i, level, 1)
		// Without the small slack, the first vertex is degenerate and the simplex can cycle.
		limits[i], limits[n+i] = 1e-8*float64(i+1), 1
		for kind, gain := range c.gains {
			a.Set(i, i*types+kind, -gain)
			a.Set(n+i, i*types+kind, 1)
			a.Set(2*n+kind, i*types+kind, c.gpus*c.count)
		}
	}
	copy(limits[2*n:], capacity)
	costs[level] = -1
	least, _, err := lp.Simplex(costs, a, limits, 1e-9, slacks)
	return -least, err
}

func TestSharesAreFeasibleAndAsFairAsTheSimplexFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		claims, capacity := drawProgram(t)
		least, left := math.Inf(1), slices.Clone(capacity)
		waterFill(claims, capacity)
		for _, c := range claims {
			if slices.Min(c.share) < 0 || floats.Sum(c.share) > 1+1e-6 {
				t.Fatalf("the shares of %+v are not shares of its time", c)
			}
			floats.AddScaled(left, -c.gpus*c.count, c.share)
			least = min(least, floats.Dot(c.share, c.gains))
		}
		want, err := simplexLevel(claims, capacity)
		if err != nil {
			t.Skip(err)
		}
		if slices.Min(left) < -1e-6 || math.Abs(least/want-1) > 1e-4 {
			t.Fatalf("the least gain is %v, want %v, and %v GPUs are left", least, want, left)
		}
	})
}

func TestWhatOneJobCannotUseGoesToTheOthers(t *testing.T) {
	one, pair := []float64{0}, []float64{0}
	waterFill([]claim{{1, 1, []float64{1}, one}, {4, 2, []float64{4}, pair}}, []float64{7})
	if !floats.EqualApprox(slices.Concat(one, pair), []float64{1, 0.75}, 1e-5) {
		t.Errorf("got %v and %v", one, pair)
	}
}

func TestLikeJobsGainAlikeHoweverFastTheirSteps(t *testing.T) {
	c := Cluster("a:1", "b:1")
	level := func(third *sched.Menu) float64 {
		state := State(c, Job("x", Menu(c, "a:1=1", "b:1=3"), 1), Job("y", Menu(c, "a:1=1", "b:1=3"), 1), Job("z", third, 1))
		p := New(sched.Settings{})
		Step(t, p, state)
		gain := func(i int) float64 { return floats.Dot(p.accounts[i].share, p.gains(&state.Jobs[i])) }
		if math.Abs(gain(0)-gain(1)) > 1e-6 {
			t.Errorf("like jobs gain %v and %v", gain(0), gain(1))
		}
		return min(gain(0), gain(2))
	}
	if plain, scaled := level(Menu(c, "a:1=1", "b:1=1.5")), level(Menu(c, "a:1=100", "b:1=150")); math.Abs(plain-scaled) > 1e-6 {
		t.Errorf("scaling one job's speeds moves the level from %v to %v", plain, scaled)
	}
}

// Time is handed out in whole rounds, so a job may be one round from its share, and no more.
func TestTimeReceivedApproachesTheShares(t *testing.T) {
	c := Cluster("a:1", "b:2")
	var jobs []sched.Job
	for _, slow := range []string{"b:1=1.2", "b:1=2", "b:1=3", "b:1=3", "b:1=9"} {
		jobs = append(jobs, Job(slow, Menu(c, "a:1=1", slow), 1))
	}
	const rounds = 400
	state, p, received := State(c, jobs...), New(sched.Settings{}), make([][2]float64, len(jobs))
	for range rounds {
		for i, a := range Step(t, p, state).Assignments {
			for _, share := range a.Shares {
				received[i][share.Node] += 1.0 / rounds
			}
		}
	}
	for i := range jobs {
		if floats.Distance(received[i][:], p.accounts[i].share, math.Inf(1)) > 1.0/rounds {
			t.Errorf("job %d received %v of its shares %v", i, received[i], p.accounts[i].share)
		}
	}
}

func TestNoScheduleBeatsTheMakespanProgram(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		state := Random(r, 8)
		s, settings := &scenario.Scenario{Cluster: state.Cluster}, sched.Settings{Objective: sched.Makespan}
		for _, job := range state.Jobs {
			s.Jobs = append(s.Jobs, scenario.Job{Name: job.Name, Steps: job.Steps, Menu: job.Menu, Request: job.Request, Preemptible: true})
		}
		p := New(settings)
		p.credit(state)
		level := maxMin(p.claims(state), p.capacity)
		for _, rival := range []sched.Policy{New(settings), New(sched.Settings{}), fifo.Policy{}} {
			schedule, err := sim.Run(t.Context(), s, rival, sim.Options{})
			if err != nil {
				r.Fatal(err)
			}
			if makespan := float64(schedule.Figures().Makespan); makespan*level < 1-1e-4 {
				r.Fatalf("%T ends at %v s, before the bound of %v s", rival, makespan, 1/level)
			}
			for _, stint := range schedule.Stints {
				if first, last := stint.Shares[0], stint.Shares[len(stint.Shares)-1]; s.Cluster.Nodes[first.Node].Type != s.Cluster.Nodes[last.Node].Type {
					r.Fatalf("%+v spans two types", stint)
				}
			}
		}
	})
}

// A baseline much slower than its authors' own would flatter the default policy. The figures are the scenarios' README's.
func TestAverageJCTIsWithinATenthOfTheAuthorsSimulator(t *testing.T) {
	for name, want := range map[string]float64{"gavel-static": 222_600, "gavel-poisson": 84_200} {
		s, err := load.Scenario(reference.Path(t, "scenarios", name), scenario.Changes{})
		if err != nil {
			t.Fatal(err)
		}
		schedule, err := sim.Run(t.Context(), s, New(sched.Settings{}), sim.Options{})
		if err != nil {
			t.Fatal(err)
		}
		if got := float64(schedule.Figures().AvgJCT); math.Abs(got/want-1) > 0.1 {
			t.Errorf("%s: got %.0f s, want about %.0f s", name, got, want)
		}
	}
}
