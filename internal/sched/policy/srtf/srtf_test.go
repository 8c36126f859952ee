package srtf

import (
	"testing"

	"github.com/motley-scheduler/motley/internal/sched"
	. "github.com/motley-scheduler/motley/internal/sched/schedtest"
)

func TestDecisions(t *testing.T) {
	c := Cluster("a:2")
	menu := Menu(c, "a:1=2", "a:2=1")
	job := func(name string, gpus int, steps float64) sched.Job {
		j := Job(name, menu, gpus)
		j.Steps, j.Restart = steps, 50
		return j
	}
	long := Running(job("long", 2, 1000), 0, 2)
	Expect(t, Policy{}, State(c, job("alone", 1, 1000)), "alone=1(requested)")
	Expect(t, Policy{}, State(c, long, job("short", 2, 900)), "long=0(yielded short) short=2(requested)")
	Expect(t, Policy{}, State(c, long, job("barely", 2, 960)), "long=2(requested) barely=0(no-room)")
	Expect(t, Policy{}, State(c, job("a", 1, 1), job("b", 2, 9), job("c", 1, 99)), "a=1(requested) b=0(no-room) c=1(requested)")
}

func TestAJobMovesToAFasterTypeOnlyIfThatRepaysTheRestart(t *testing.T) {
	c := Cluster("slow:1", "fast:1")
	for steps, want := range map[float64]string{40: "slow", 60: "fast"} {
		state := State(c, Running(Job("j", Menu(c, "slow:1=2", "fast:1=1"), 1), 0, 1))
		state.Jobs[0].Steps, state.Jobs[0].Restart = steps, 50
		Step(t, Policy{}, state)
		if TypeOf(state, 0) != want {
			t.Errorf("with %v steps left it runs on %s", steps, TypeOf(state, 0))
		}
	}
}
