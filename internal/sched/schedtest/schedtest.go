// Package schedtest builds small states and steps policies through them, so that a test says only what matters to it.
package schedtest

import (
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid" //nolint:depguard // only tests import this package

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Cluster makes a node of each "type:gpus". Nodes are named n0, n1 and so on.
func Cluster(nodes ...string) *cluster.Cluster {
	c := &cluster.Cluster{}
	for i, node := range nodes {
		kind, gpus, _ := strings.Cut(node, ":")
		c.Add(fmt.Sprint("n", i), cluster.GPU{Name: kind}, number[int](gpus), 0)
	}
	return c
}

// Menu makes an option with the plan "dp" of each "type:layout=step", such as "a:4+4=0.5".
func Menu(c *cluster.Cluster, options ...string) *sched.Menu {
	parsed := make([]sched.Option, len(options))
	for i, option := range options {
		kind, rest, _ := strings.Cut(option, ":")
		layout, step, _ := strings.Cut(rest, "=")
		parsed[i] = sched.Option{Type: c.TypeNamed(kind), Plan: "dp", Step: number[units.Seconds](step)}
		for gpus := range strings.SplitSeq(layout, "+") {
			parsed[i].Layout = append(parsed[i].Layout, number[int](gpus))
		}
	}
	return sched.NewMenu(parsed)
}

// On makes an allocation with the plan "dp" from pairs of node and GPUs.
func On(nodeAndGPUs ...int) sched.Allocation {
	a := sched.Allocation{Plan: "dp"}
	for i := 0; i < len(nodeAndGPUs); i += 2 {
		a.Shares = append(a.Shares, sched.Share{Node: nodeAndGPUs[i], GPUs: nodeAndGPUs[i+1]})
	}
	return a
}

// Summary gives each job's GPUs and reason, as in "a=2(yielded b) b=2(fastest)".
func Summary(state *sched.State, decision sched.Decision) string {
	parts := make([]string, len(decision.Assignments))
	for i, a := range decision.Assignments {
		reason := string(a.Reason.Cause)
		if a.Reason.Rival != "" {
			reason += " " + a.Reason.Rival
		}
		parts[i] = fmt.Sprintf("%s=%d(%s)", state.Jobs[i].Name, a.GPUs(), reason)
	}
	return strings.Join(parts, " ")
}

// Job makes a waiting job of 10,000 steps that can resume, at no cost, and asks for some GPUs of any type.
func Job(name string, menu *sched.Menu, gpus int) sched.Job {
	return sched.Job{Name: name, Menu: menu, Request: sched.Request{GPUs: gpus}, Steps: 10_000, Resumable: true}
}

// Running returns the job as it is once started on pairs of node and GPUs.
func Running(job sched.Job, nodeAndGPUs ...int) sched.Job {
	job.Current, job.Starts = On(nodeAndGPUs...), 1
	return job
}

// State numbers the jobs and puts them on a cluster.
func State(c *cluster.Cluster, jobs ...sched.Job) *sched.State {
	for i := range jobs {
		jobs[i].ID = i
	}
	return &sched.State{Cluster: c, Jobs: jobs}
}

// Random makes a small cluster of two types and up to most waiting jobs, with speeds that follow no pattern.
func Random(t *rapid.T, most int) *sched.State {
	between := func(low, high int) int { return rapid.IntRange(low, high).Draw(t, "n") }
	c := Cluster([]string{"a:4", "b:4", "a:4", "b:4"}[:between(2, 4)]...)
	jobs := make([]sched.Job, between(1, most))
	for i := range jobs {
		var options []string
		for _, kind := range []string{"a", "b"} {
			for _, layout := range []string{"1", "2", "3", "4", "2+2", "4+4"} {
				options = append(options, fmt.Sprintf("%s:%s=%g", kind, layout, float64(between(10, 300))/100))
			}
		}
		menu := Menu(c, options...).Only(func(o *sched.Option) bool {
			_, fits := sched.NewLedger(c).Find(o)
			return fits
		})
		jobs[i] = Job(fmt.Sprint("j", i), menu, 1<<between(0, 2))
		jobs[i].Steps, jobs[i].Restart = float64(100*between(1, 100)), units.Seconds(10*between(0, 2))
	}
	return State(c, jobs...)
}

// Step has a policy decide, checks the decision, and moves the state on to the time at which the
// policy asks to be revisited, or by an hour. Jobs make no progress.
func Step(t rapid.TB, policy sched.Policy, state *sched.State) sched.Decision {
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

// Expect takes a Step, and compares it with a Summary.
func Expect(t *testing.T, policy sched.Policy, state *sched.State, want string) {
	t.Helper()
	if got := Summary(state, Step(t, policy, state)); got != want {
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

func number[T int | units.Seconds](text string) (n T) {
	if _, err := fmt.Sscan(text, &n); err != nil {
		panic(err)
	}
	return n
}
