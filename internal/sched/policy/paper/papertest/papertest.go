// Package papertest builds jobs and states for the tests of the published policies.
package papertest

import (
	"fmt"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/schedtest"
	"github.com/motley-scheduler/motley/internal/units"
)

// Job makes a waiting job of 10,000 steps that can resume, at no cost, and asks for some GPUs of any type.
func Job(name string, menu *sched.Menu, gpus int) sched.Job {
	return sched.Job{Name: name, Menu: menu, Request: sched.Request{GPUs: gpus}, Steps: 10_000, Resumable: true}
}

// Running returns the job as it is once started on pairs of node and GPUs.
func Running(job sched.Job, nodeAndGPUs ...int) sched.Job {
	job.Current, job.Starts = schedtest.On(nodeAndGPUs...), 1
	return job
}

// State numbers the jobs and puts them on a cluster.
func State(c *cluster.Cluster, jobs ...sched.Job) *sched.State {
	for i := range jobs {
		jobs[i].ID = i
	}
	return &sched.State{Cluster: c, Jobs: jobs}
}

// Random makes a small cluster of two types and up to most waiting jobs, with speeds that follow no
// pattern. Between chooses a whole number in a range, ends included.
func Random(between func(low, high int) int, most int) *sched.State {
	c := schedtest.Cluster([]string{"a:4", "b:4", "a:4", "b:4"}[:between(2, 4)]...)
	jobs := make([]sched.Job, between(1, most))
	for i := range jobs {
		var options []string
		for _, kind := range []string{"a", "b"} {
			for _, layout := range []string{"1", "2", "3", "4", "2+2", "4+4"} {
				options = append(options, fmt.Sprintf("%s:%s=%g", kind, layout, float64(between(10, 300))/100))
			}
		}
		menu := schedtest.Menu(c, options...).Only(func(o *sched.Option) bool {
			_, fits := sched.NewLedger(c).Find(o)
			return fits
		})
		jobs[i] = Job(fmt.Sprint("j", i), menu, 1<<between(0, 2))
		jobs[i].Steps, jobs[i].Restart = float64(100*between(1, 100)), units.Seconds(10*between(0, 2))
	}
	return State(c, jobs...)
}

// Failer is what tests and property checks have in common.
type Failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// Step has a policy decide, checks the decision, and moves the state on to the time at which the
// policy asks to be revisited, or by an hour. Jobs make no progress.
func Step(t Failer, policy sched.Policy, state *sched.State) sched.Decision {
	t.Helper()
	decision, err := sched.Decide(policy, state)
	if err != nil {
		t.Fatalf("%v", err)
	}
	next := decision.Revisit
	if next == 0 || next > state.Now+3600 {
		next = state.Now + 3600
	}
	for i, a := range decision.Assignments {
		job := &state.Jobs[i]
		if !a.Equal(job.Current) {
			job.Since = state.Now
			if a.Held() {
				job.Starts++
			}
		}
		job.Current, job.Copies = a.Allocation, a.Copies
		if a.Held() {
			job.Ran += next - state.Now
		}
	}
	state.Now = next
	return decision
}

// Expect takes a Step, and compares it with a schedtest.Summary.
func Expect(t *testing.T, policy sched.Policy, state *sched.State, want string) {
	t.Helper()
	if got := schedtest.Summary(state, Step(t, policy, state)); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// TypeOf names the GPU type of a job's first node, or is empty if it waits.
func TypeOf(state *sched.State, job int) string {
	if current := state.Jobs[job].Current; current.Held() {
		return state.Cluster.Types[state.Cluster.Nodes[current.Shares[0].Node].Type].Name
	}
	return ""
}
