package paper_test

import (
	"testing"

	"gonum.org/v1/gonum/floats"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/fifo"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	. "github.com/motley-scheduler/motley/internal/sched/schedtest"
	"github.com/motley-scheduler/motley/internal/units"
)

func TestAFailedTryChangesNothing(t *testing.T) {
	c := Cluster("a:4")
	menu := Menu(c, "a:2=1", "a:4=1")
	draft := paper.NewDraft(State(c, Job("old", menu, 2), Job("new", menu, 4)), 0)
	draft.Set(0, On(0, 2))
	kept := draft.Try(func() bool {
		displaced, ok := draft.Displace(1, menu.Sizes[1].Options, []int{0})
		return ok && len(displaced) == 0
	})
	if kept || !draft.Holding(0).Equal(On(0, 2)) || draft.Holding(1).Held() || draft.Ledger.Free(0) != 2 {
		t.Errorf("the jobs hold %v and %v, and %d GPUs are free", draft.Holding(0), draft.Holding(1), draft.Ledger.Free(0))
	}
}

func TestArrange(t *testing.T) {
	c := Cluster("a:4", "a:4")
	one, four := Menu(c, "a:1=1"), Menu(c, "a:4=1", "a:2+2=3")
	left, right, big := Running(Job("left", one, 1), 0, 1), Running(Job("right", one, 1), 1, 1), Job("big", four, 4)
	pin := func(job sched.Job) sched.Job {
		job.Resumable = false
		return job
	}
	for _, test := range []struct {
		name       string
		jobs       []sched.Job
		layout     string // of the last job
		restarting int
	}{
		{"a job that stays is not moved", []sched.Job{right, big}, "4", 1},
		{"one small job migrates to merge the holes", []sched.Job{left, right, big}, "4", 2},
		{"a gang is spread around pinned jobs", []sched.Job{pin(left), pin(right), big}, "2+2", 1},
		{"a spread gang is packed once it can be", []sched.Job{Running(big, 0, 2, 1, 2)}, "4", 1},
	} {
		t.Run(test.name, func(t *testing.T) {
			draft := paper.NewDraft(State(c, test.jobs...), 0)
			var sizes []*sched.Size
			for _, job := range test.jobs {
				sizes = append(sizes, &job.Menu.Sizes[0])
			}
			draft.ArrangeSizes(sizes)
			restarting := 0
			for i, job := range test.jobs {
				if !draft.Holding(i).Equal(job.Current) {
					restarting++
				}
			}
			if layout := draft.Holding(len(sizes) - 1).Layout().String(); layout != test.layout || restarting != test.restarting {
				t.Errorf("got layout %s, and %d jobs restart", layout, restarting)
			}
		})
	}
}

func TestALeaseHoldsAJobUntilItEnds(t *testing.T) {
	c := Cluster("a:1")
	state := State(c, Running(Job("j", Menu(c, "a:1=1"), 1), 0, 1))
	state.Now, state.Jobs[0].Restart = 29, 10
	if draft := paper.NewDraft(state, 3); !draft.Fixed(0) || draft.Decision(sched.Turn).Revisit != 30 {
		t.Error("the job is not held until 30 s")
	}
	state.Now = 30
	if paper.NewDraft(state, 3).Fixed(0) {
		t.Error("the job is still held at 30 s")
	}
}

func TestRoundsKeepToTheirGridAndStretchWhenQuiet(t *testing.T) {
	c := Cluster("a:1")
	state, rounds := State(c, Job("j", Menu(c, "a:1=1"), 1)), paper.Rounds{Length: 10}
	for _, step := range []struct {
		now, revisit units.Seconds
		cause        sched.Cause
	}{
		{3, 13, sched.Requested}, {13, 53, sched.Requested}, {53, 213, sched.Requested},
		{75, 83, sched.Unchanged}, {83, 93, sched.Requested},
	} {
		state.Now = step.now
		decision := rounds.Propose(state, fifo.Policy{}.Propose)
		if cause := decision.Assignments[0].Reason.Cause; decision.Revisit != step.revisit || cause != step.cause {
			t.Fatalf("at %v got %s until %v, want %+v", step.now, cause, decision.Revisit, step)
		}
		state.Jobs[0].Current = decision.Assignments[0].Allocation
	}
}

func TestDecomposeSolvesAFractionalKnapsack(t *testing.T) {
	values, weights := []float64{10, 6, 1}, []float64{2, 3, 4}
	solution := paper.Decompose([]float64{4}, 1e-9, func(prices []float64) paper.Response {
		response := paper.Response{Usage: []float64{0}}
		for i, value := range values {
			if value > prices[0]*weights[i] {
				response.Value, response.Usage[0] = response.Value+value, response.Usage[0]+weights[i]
			}
		}
		return response
	})
	if !floats.EqualApprox([]float64{solution.Value, solution.Bound, solution.Prices[0]}, []float64{14, 14, 2}, 1e-6) {
		t.Errorf("got %+v", solution)
	}
}
