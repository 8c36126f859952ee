package sim

import (
	"fmt"
	"math"
	"runtime"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
)

// BenchmarkSimulate comes first, so that the memory it reports is its own.
func BenchmarkSimulate(b *testing.B) {
	for _, name := range []string{"gavel-static", "crius-philly"} {
		b.Run(name, func(b *testing.B) {
			var memory runtime.MemStats
			for b.Loop() {
				mustRun(b, readReference(b, name), policy.Default, sched.JCT, Options{})
			}
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys)/1e6, "process-MB")
		})
	}
}

// BenchmarkResults prints the tables of docs/results.md.
func BenchmarkResults(b *testing.B) {
	cells := []struct {
		title string
		of    func(s *scenario.Scenario, policyName string) any
	}{
		{"lengths known", func(s *scenario.Scenario, name string) any { return jctOf(b, s, name, Options{}) }},
		{"lengths unknown", func(s *scenario.Scenario, name string) any { return jctOf(b, s, name, Options{HideLengths: true}) }},
		{"wrong beliefs", func(s *scenario.Scenario, name string) any { return int(math.Round(meanWithErrors(b, s, name))) }},
	}
	for _, cell := range cells {
		fmt.Printf("\nAverage JCT in seconds, %s\n| Scenario | %s |\n", cell.title, strings.Join(policy.Names(), " | "))
		for _, s := range referenceScenarios {
			fmt.Printf("| `%s` |", s.name)
			for _, name := range policy.Names() {
				fmt.Printf(" %v |", cell.of(readReference(b, s.name), name))
			}
			fmt.Println()
		}
	}
	for _, run := range []struct {
		scenario  string
		objective sched.Objective
	}{
		{"gavel-static", sched.Makespan}, {"hadar-static", sched.JCT}, {"rubick-tenants", sched.JCT},
		{"crius-testbed", sched.JCT}, {"crius-testbed", sched.Deadlines}, {"crius-philly", sched.Deadlines},
	} {
		truth := readReference(b, run.scenario)
		fmt.Printf("\n%s for %s, where %d deadlines can be met\n", run.scenario, run.objective, meetable(truth))
		for _, name := range policy.Names() {
			f := mustRun(b, truth, name, run.objective, Options{}).Figures()
			fmt.Printf("%-9s avg %.0f s, p99 %.0f s, makespan %.0f s, utilisation %.2f, %.0f samples/s, normalised %.1f, %d on time, guaranteed %.0f s with %d breaches\n",
				name, f.AvgJCT, f.P99JCT, f.Makespan, f.Utilisation, f.SamplesPerSecond, f.Throughput, f.DeadlinesMet, f.GuaranteedJCT, f.Breaches)
		}
	}
	printWhatPlansGain(b)
	printWhatForkingGains(b)
	b.SkipNow() // the tables are the result; timing them would only run them again
}

func printWhatPlansGain(b *testing.B) {
	fmt.Println("\nThe real-models example")
	noOffload := plan.Motley.Without(plan.Offload)
	for _, planner := range []plan.Search{{Stack: noOffload, OneType: true}, {OneType: true}, {Stack: noOffload}, {}} {
		s, err := load.Scenario("real-models", scenario.Changes{Planner: planner})
		if err != nil {
			b.Fatal(err)
		}
		fmt.Printf("offloading %v, mixed GPUs %v: avg %d s\n", planner.Stack == nil, !planner.OneType, jctOf(b, s, policy.Default, Options{}))
	}
}

// printWhatForkingGains copies the shape of HadarE's testbed: five unlike nodes of one GPU, and a few jobs.
func printWhatForkingGains(b *testing.B) {
	fmt.Println("\nForking on five nodes of one GPU")
	for _, count := range []int{1, 3, 12} {
		jobs := ""
		for i := range count {
			jobs += fmt.Sprintf("j%d,0,m,20000,10,1,0,1\n", i)
		}
		s := build("a,fast,1\nb,mid,1\nc,mid,1\nd,slow,1\ne,slow,1", "m,fast,1,1,dp,1\nm,mid,1,1,dp,2\nm,slow,1,1,dp,4", jobs)
		plain, forked := mustRun(b, s, "hadar", sched.JCT, Options{}).Figures(), mustRun(b, s, "hadare", sched.JCT, Options{}).Figures()
		fmt.Printf("%d jobs: makespan ×%.2f, utilisation ×%.2f\n", count, float64(forked.Makespan/plain.Makespan), forked.Utilisation/plain.Utilisation)
	}
}

func jctOf(tb testing.TB, s *scenario.Scenario, policyName string, options Options) int {
	return int(math.Round(float64(mustRun(tb, s, policyName, sched.JCT, options).Figures().AvgJCT)))
}
