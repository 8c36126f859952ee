package capacity

import (
	"fmt"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
)

// The lender here is an autoscaler, which grants each request at once. Package control tests slower ones.
func TestAnAutoscalerIsAskedForWhatJobsCanUseWithinItsBudget(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, _ := cluster.ReadInline("32xa100")
		s := &Supply{Cluster: c, Healthy: c, Index: map[string]int{}, Stock: Stock{Budget: rapid.IntRange(8, 32).Draw(t, "budget")}}
		for i, node := range c.Nodes {
			s.Index[node.Name] = i
		}
		var jobs []Job
		demand := 0
		for id, gpus := range rapid.SliceOfN(rapid.SampledFrom([]int{1, 2, 4, 8}), 1, 6).Draw(t, "jobs") {
			menu := sched.NewMenu([]sched.Option{{Layout: cluster.Layout{gpus}, Plan: "ddp", Step: 1}})
			jobs = append(jobs, Job{Job: sched.Job{ID: id + 1, Menu: menu, Request: sched.Request{GPUs: gpus}, Steps: 1000}, MaxGPUs: gpus})
			demand += gpus
		}
		state := sched.State{Quotas: sched.NewQuotas(c)}
		plan := func() Plan {
			p, err := s.Plan(state, jobs, func() sched.Policy {
				fresh, _ := policy.New(policy.Default, sched.Settings{})
				return fresh
			})
			if err != nil {
				t.Fatal(err)
			}
			return p
		}
		for i, r := range plan().Ask {
			s.Spent += r.GPUs()
			s.Loans = append(s.Loans, Loan{ID: fmt.Sprint(i), Job: r.Job, Idle: true, Nodes: map[string]Holding{r.Shares[0].Node: Holding{}.Plus(r.GPUs(), r.PerGPU)}})
		}
		if s.Spent == 0 || s.Spent > min(s.Budget, demand) || demand <= min(s.Budget, 24) && s.Spent != demand {
			t.Fatalf("it asks for %d GPUs of %d, for jobs that need %d", s.Spent, s.Budget, demand)
		}
		if again := plan(); s.Spent == demand && (len(again.Ask) > 0 || len(s.Unneeded(again.Reserved)) > 0) {
			t.Fatalf("with all that it needs, it asks for %+v and returns %v", again.Ask, s.Unneeded(again.Reserved))
		}
		if len(s.Unneeded()) != len(s.Loans) {
			t.Fatal("with no jobs, it keeps a loan")
		}
	})
}
