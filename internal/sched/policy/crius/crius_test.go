package crius

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	. "github.com/motley-scheduler/motley/internal/sched/schedtest"
	"github.com/motley-scheduler/motley/internal/units"
)

// drawPlan has every job but the last admitted, where it can be.
func drawPlan(t *rapid.T) (*plan, *member) {
	state := Random(t, 9)
	p := New(sched.Settings{}).newPlan(paper.NewDraft(state, 0))
	last := len(p.members) - 1
	for _, m := range p.members[:last] {
		p.start(m, 0)
	}
	return p, p.members[last]
}

func (p *plan) throughput() (sum float64) {
	for _, m := range p.members {
		if m.cell != nil {
			sum += m.throughput(m.cell)
		}
	}
	return sum
}

func TestADeeperFitIsNoWorseAndKeepsToItsDepth(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, newcomer := drawPlan(t)
		shallower := math.Inf(-1)
		for depth := range 5 {
			moves, gain := p.fit(newcomer, depth)
			if gain < shallower {
				t.Fatalf("depth %d gains %v, down from %v", depth, gain, shallower)
			}
			shallower = gain
			if moves != nil && len(moves)-1+newcomer.distance(moves[len(moves)-1].to) > depth {
				t.Fatalf("depth %d makes the moves %v", depth, moves)
			}
		}
		if before := p.throughput(); p.start(newcomer, 4) && (math.Abs(p.throughput()-before-shallower) > 1e-9 || slices.Min(p.Free) < 0) {
			t.Fatalf("it promised %v, gained %v, and leaves %v GPUs", shallower, p.throughput()-before, p.Free)
		}
	})
}

func TestEveryUpgradeRaisesThroughput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, _ := drawPlan(t)
		for before := p.throughput(); p.upgrade(); before = p.throughput() {
			if p.throughput() <= before || slices.Min(p.Free) < 0 {
				t.Fatalf("throughput goes from %v to %v, with %v GPUs free", before, p.throughput(), p.Free)
			}
		}
	})
}

func TestJobsKeepToOneTypeAndToDeadlinesThatTheyCanMeet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		state := Random(t, 9)
		for i := range state.Jobs {
			state.Jobs[i].Deadline = units.Seconds(rapid.IntRange(1, 10_000).Draw(t, "deadline"))
		}
		for i, a := range New(sched.Settings{Objective: sched.Deadlines}).Propose(state).Assignments {
			job := &state.Jobs[i]
			option := job.Menu.Find(state.Cluster, a.Allocation)
			if option == nil {
				continue
			}
			if slices.ContainsFunc(a.Shares, func(s sched.Share) bool { return state.Cluster.Nodes[s.Node].Type != option.Type }) {
				t.Fatalf("%s spans two types", job.Name)
			}
			onTime := func(o sched.Option) bool {
				return o.Layout.GPUs() != 3 && job.Restart+units.Seconds(job.Steps)*o.Step <= job.Deadline
			}
			if !onTime(*option) && slices.ContainsFunc(job.Menu.Options, onTime) {
				t.Fatalf("%s could be on time, but is given %+v", job.Name, option)
			}
		}
	})
}

func TestTheJobThatLosesLeastIsHalvedForANewcomer(t *testing.T) {
	c := Cluster("a:8")
	steep, flat := Running(Job("steep", Menu(c, "a:2=2", "a:4=1"), 4), 0, 4), Running(Job("flat", Menu(c, "a:2=1.1", "a:4=1"), 4), 0, 4)
	Expect(t, New(sched.Settings{}), State(c, steep, flat, Job("new", Menu(c, "a:2=1"), 2)), "steep=4(fastest) flat=2(yielded new) new=2(fastest)")
}

func TestARunningJobChangesTypeForANewcomer(t *testing.T) {
	c := Cluster("a:2", "b:2")
	state := State(c, Running(Job("old", Menu(c, "a:2=1", "b:2=1.2"), 2), 0, 2), Job("new", Menu(c, "a:2=1"), 2))
	Step(t, New(sched.Settings{}), state)
	if TypeOf(state, 0) != "b" || TypeOf(state, 1) != "a" {
		t.Errorf("they run on %q and %q", TypeOf(state, 0), TypeOf(state, 1))
	}
}

func TestAnOpportunisticJobGivesWayToAnEarlierOne(t *testing.T) {
	c, p := Cluster("a:4"), New(sched.Settings{})
	pair := Menu(c, "a:2=1")
	state := State(c, Job("first", pair, 2), Job("big", Menu(c, "a:4=1"), 4), Job("small", pair, 2))
	Expect(t, p, state, "first=2(fastest) big=0(no-room) small=2(backfilled big)")
	Expect(t, p, state, "first=2(fastest) big=0(no-room) small=2(backfilled big)")
	state.Jobs = state.Jobs[1:]
	Expect(t, p, state, "big=4(fastest) small=0(yielded big)")
}

func TestAJobThatWillBeLateRunsAsBestEffort(t *testing.T) {
	c, p := Cluster("a:2"), New(sched.Settings{Objective: sched.Deadlines})
	late, timely := Job("late", Menu(c, "a:2=1"), 2), Job("timely", Menu(c, "a:1=2", "a:2=1"), 1)
	late.Deadline, timely.Deadline = 10, 15_000
	Expect(t, p, State(c, late), "late=2(fastest)")
	Expect(t, p, State(c, Running(late, 0, 2), timely), "late=0(yielded timely) timely=2(on-time)")
}
