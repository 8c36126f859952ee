package sim

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sched/policy/fifo"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/sim/scenario/scenariotest"
	"github.com/motley-scheduler/motley/internal/units"
)

func build(nodes, speeds, jobs string) *scenario.Scenario {
	s, err := scenario.Read(scenariotest.Source(map[string]string{
		"cluster.csv": "node,gpu_type,gpus\n" + nodes,
		"speeds.csv":  "model,gpu_type,gpus,layout,plan,step_s\n" + speeds,
		"jobs.csv":    "job,submit_s,model,steps,restart_s,gpus,elastic,preemptible,queue,priority,guaranteed,deadline_s\n" + jobs,
		"queues.csv":  "queue,gpus\nq,1\nr,1",
	}), scenario.Changes{})
	if err != nil {
		panic(err)
	}
	return s
}

func mustRun(tb testing.TB, s *scenario.Scenario, policyName string, objective sched.Objective, options Options) *Schedule {
	p, err := policy.New(policyName, sched.Settings{Objective: objective})
	if err != nil {
		tb.Fatal(err)
	}
	schedule, err := Run(tb.Context(), s, p, options)
	if err != nil {
		tb.Fatal(err)
	}
	return schedule
}

func twoJobs() *scenario.Scenario {
	return build("n,a,2", "m,a,1,1,dp,2\nm,a,2,2,dp,1", "=long,0,m,1000,10,2,1,1\nshort,110,m,20,10,2,0,1")
}

func TestAScheduleWorkedByHand(t *testing.T) {
	schedule := mustRun(t, twoJobs(), "motley", sched.JCT, Options{})
	var csv strings.Builder
	if err := schedule.WriteCSV(&csv); err != nil {
		t.Fatal(err)
	}
	if want := "job,start_s,end_s,plan,nodes\n'=long,0,110,dp,n:2\nshort,110,140,dp,n:2\n'=long,140,1050,dp,n:2\n"; csv.String() != want {
		t.Errorf("got\n%s", &csv)
	}
	if f := schedule.Figures(); f.AvgJCT != 540 || f.P99JCT != 1050 || f.Makespan != 1050 || f.Utilisation != 1 || f.Restarts != 1 {
		t.Errorf("got %+v", f)
	}
}

type policyFunc func(*sched.State) sched.Decision

func (f policyFunc) Propose(s *sched.State) sched.Decision { return f(s) }

func TestAPolicyCannotReachTheTruth(t *testing.T) {
	wishful := policyFunc(func(state *sched.State) sched.Decision {
		for i := range state.Jobs {
			if state.Jobs[i].Steps != 0 {
				t.Error("a hidden length was told")
			}
			state.Jobs[i].Menu.Options[0].Step, state.Jobs[i].Done = 1e-6, 1e6
		}
		return fifo.Policy{}.Propose(state)
	})
	schedule, err := Run(t.Context(), twoJobs(), wishful, Options{HideLengths: true})
	if err != nil || schedule.Figures().Makespan != 1040 {
		t.Errorf("got %+v, %v", schedule, err)
	}
}

func TestAPolicyThatCheatsOrIdlesIsAnError(t *testing.T) {
	for want, shares := range map[string][]sched.Share{"illegal": {{Node: 0, GPUs: 2}}, "waiting on an idle cluster": nil} {
		_, err := Run(t.Context(), twoJobs(), policyFunc(func(state *sched.State) (d sched.Decision) {
			for range state.Jobs {
				d.Assignments = append(d.Assignments, sched.Assignment{Allocation: sched.Allocation{Plan: "dp", Shares: shares}, Reason: sched.Reason{Cause: sched.Requested}})
			}
			return d
		}), Options{})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAWrongSpeedIsCorrectedOnceItIsSeen(t *testing.T) {
	var believed []units.Seconds
	mustRun(t, build("n,a,2", "m,a,1,1,dp,2", "j,0,m,100,10,1,0,1"), "fifo", sched.JCT, Options{
		SpeedError: 2, LengthError: 2,
		OnDecision: func(state *sched.State, _ *sched.Decision) {
			for _, job := range state.Jobs {
				believed = append(believed, state.Now, job.Menu.Options[0].Step)
				if job.Steps == 100 {
					t.Error("the true length was told")
				}
			}
		},
	})
	if len(believed) != 4 || believed[1] == 2 || believed[2] != 12 || believed[3] != 2 {
		t.Errorf("the times and beliefs were %v", believed)
	}
}

func TestAFailureLosesWhatWasNotSaved(t *testing.T) {
	for preemptible, kept := range map[string]func(ran float64) float64{
		"1": func(ran float64) float64 { return ran - math.Mod(ran, checkpointEvery) },
		"0": func(float64) float64 { return 0 },
	} {
		schedule := mustRun(t, build("n,a,2", "m,a,1,1,dp,1", "j,0,m,20000,0,1,0,"+preemptible), "fifo", sched.JCT, Options{MTBF: 10_000, Repair: 77, Seed: 3})
		stints, done := schedule.Stints, 0.0
		for i, stint := range stints[:len(stints)-1] {
			done += kept(float64(stint.End - stint.Start))
			if math.Abs(float64(stints[i+1].Start-stint.End)-77) > 1e-6 {
				t.Errorf("the node was not down for its repair: %+v", stints)
			}
		}
		if last := stints[len(stints)-1]; len(stints) < 2 || math.Abs(done+float64(last.End-last.Start)-20000) > 1e-6 {
			t.Errorf("preemptible=%s: %+v", preemptible, stints)
		}
	}
}

func TestForkedCopiesAddUpAtTheirEfficiency(t *testing.T) {
	s := build("n,a,1\no,a,1", "m,a,1,1,dp,1", "j,0,m,1500,10,1,0,1")
	if got := mustRun(t, s, "hadare", sched.JCT, Options{Forking: sched.Forking{Efficiency: 0.5}}).Figures().Makespan; math.Abs(float64(got)-1010) > 1e-6 {
		t.Errorf("two copies took %v", float64(got))
	}
}

func TestForkedCopiesDivideTheStepsBySpeedAndEndTogether(t *testing.T) {
	s := build("n,a,1\no,b,1", "m,a,1,1,dp,1\nm,b,1,1,dp,3", "j,0,m,4000,0,1,0,1")
	var steps []float64
	for _, stint := range mustRun(t, s, "hadare", sched.JCT, Options{Forking: sched.Forking{Efficiency: 1}}).Stints {
		steps = append(steps, math.Round(float64((stint.End-stint.Start)/s.Jobs[0].Menu.Find(s.Cluster, stint.Allocation).Step)))
	}
	if fmt.Sprint(steps) != "[3000 1000]" {
		t.Errorf("the copies did %v steps", steps)
	}
}

func drawScenario(t *rapid.T) *scenario.Scenario {
	var nodes, speeds, jobs string
	for i := range rapid.IntRange(1, 5).Draw(t, "nodes") {
		nodes += fmt.Sprintf("n%d,%c,4\n", i, "aabab"[i])
	}
	for i := range 2 * 2 * 5 {
		layout := []string{"1,1", "2,2", "2,1+1", "4,4", "8,4+4"}[i%5]
		speeds += fmt.Sprintf("m%d,%c,%s,dp,%g\n", i/10, "ab"[i/5%2], layout, float64(rapid.IntRange(1, 30).Draw(t, "step"))/10)
	}
	for i := range rapid.IntRange(1, 12).Draw(t, "jobs") {
		draw := func(label string, values ...int) int { return rapid.SampledFrom(values).Draw(t, label) }
		jobs += fmt.Sprintf("j%d,%d,m%d,%d,%d,%d,%d,%d,%s\n", i, draw("submit", 0, 0, 10, 50, 400), draw("model", 0, 1),
			draw("steps", 1, 100, 100, 3000), draw("restart", 0, 10, 60), draw("gpus", 1, 2, 4), draw("elastic", 0, 1), draw("preemptible", 0, 1, 1),
			rapid.SampledFrom([]string{"", "", "q", "r,high", ",low", "q,,1", ",,,500", "r,,1,2000"}).Draw(t, "terms"))
	}
	return build(nodes, speeds, jobs)
}

func TestEveryPolicyFinishesEveryJobExactlyAndRepeatably(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := drawScenario(r)
		options := rapid.SampledFrom([]Options{{}, {HideLengths: true}, {SpeedError: 1.5, LengthError: 3}, {MTBF: 20_000, Repair: 500}}).Draw(r, "options")
		settings := sched.Settings{Objective: rapid.SampledFrom([]sched.Objective{sched.JCT, sched.Makespan, sched.Deadlines}).Draw(r, "objective"), MaxWait: 100}
		for _, entry := range policy.All {
			name := entry.Name
			run := func() *Schedule {
				p, _ := policy.New(name, settings)
				schedule, err := Run(t.Context(), s, p, options)
				if err != nil {
					r.Fatalf("%s: %v", name, err)
				}
				return schedule
			}
			schedule := run()
			if !reflect.DeepEqual(schedule.Stints, run().Stints) {
				r.Fatalf("%s: two runs differ", name)
			}
			if schedule.failures == 0 && !entry.Forks {
				checkProgress(r, name, schedule)
			}
			if promised := name == policy.Default && options.SpeedError == 0; promised && schedule.Figures().Breaches > 0 {
				r.Fatal("a guarantee is breached")
			}
		}
	})
}

func checkProgress(t *rapid.T, policyName string, schedule *Schedule) {
	s := schedule.Scenario
	done, stints := make([]float64, len(s.Jobs)), make([]int, len(s.Jobs))
	for _, stint := range schedule.Stints {
		job := s.Jobs[stint.Job]
		step, ok := job.Menu.Step(s.Cluster, stint.Allocation)
		stints[stint.Job]++
		if !ok || stint.Start < job.Submit || !job.Preemptible && stints[stint.Job] > 1 {
			t.Fatalf("%s: illegal stint %+v", policyName, stint)
		}
		done[stint.Job] += float64(max(0, stint.End-stint.Start-job.Restart) / step)
	}
	for i, job := range s.Jobs {
		if math.Abs(done[i]-job.Steps) > 1e-3 {
			t.Fatalf("%s: %s does %v of %v steps", policyName, job.Name, done[i], job.Steps)
		}
	}
}
