package sim

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/motley-scheduler/motley/internal/load"
	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/scenario"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
)

// referenceScenarios has the average JCT that an independent simulator found for FIFO with backfill.
var referenceScenarios = []struct {
	name    string
	fifoJCT float64 // 0 where there is none
}{
	{"rubick-base", 5512}, {"crius-testbed", 8647}, {"crius-legacy", 0}, {"crius-philly", 518390},
	{"gavel-static", 428770}, {"gavel-poisson", 137035}, {"hadar-static", 433585}, {"sia-philly", 37911},
}

func readReference(tb testing.TB, name string) *scenario.Scenario {
	s, err := load.Scenario(reference.Path(tb, "scenarios", name), scenario.Changes{})
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

func mustRun(tb testing.TB, s *scenario.Scenario, policyName string, options Options) *Schedule {
	p, err := policy.New(policyName, sched.Settings{})
	if err != nil {
		tb.Fatal(err)
	}
	schedule, err := Run(tb.Context(), s, p, options)
	if err != nil {
		tb.Fatal(err)
	}
	return schedule
}

// refereed runs a policy, and has the independent referee confirm the schedule and every figure.
func refereed(t *testing.T, name, policyName string, options Options) float64 {
	schedule := mustRun(t, readReference(t, name), policyName, options)
	var csv bytes.Buffer
	path := filepath.Join(t.TempDir(), "schedule.csv")
	if err := schedule.WriteCSV(&csv); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, csv.Bytes(), 0o600); err != nil {
		t.Fatal(err)
	}
	verdict, err := exec.Command(reference.Python(t), reference.Path(t, "tools", "referee.py"), reference.Path(t, "scenarios", name), path).CombinedOutput()
	var theirs, ours map[string]float64
	if err != nil || json.Unmarshal(verdict, &theirs) != nil {
		t.Fatalf("the referee refuses %s's schedule: %v\n%s", policyName, err, verdict)
	}
	if encoded, err := json.Marshal(schedule.Figures()); err != nil || json.Unmarshal(encoded, &ours) != nil {
		t.Fatalf("the figures are not JSON: %v", err)
	}
	for field, value := range ours {
		if want, judged := theirs[field]; judged && math.Abs(value-want) > 0.001 {
			t.Errorf("%s: %s is %v, but the referee finds %v", policyName, field, value, theirs[field])
		}
	}
	return ours["avg_jct_s"]
}

func TestRefereeAcceptsSchedulesAndMotleyBeatsFIFO(t *testing.T) {
	for _, s := range referenceScenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			fifo, motley := refereed(t, s.name, "fifo", Options{}), refereed(t, s.name, "motley", Options{})
			if s.fifoJCT > 0 && math.Abs(fifo/s.fifoJCT-1) > 0.05 {
				t.Errorf("fifo's average JCT is %.0f s, over 5%% from the independent %.0f s", fifo, s.fifoJCT)
			}
			limit := fifo
			if s.name == "rubick-base" || s.name == "crius-testbed" {
				limit = min(fifo, s.fifoJCT) / 2
			}
			if motley >= limit {
				t.Errorf("motley's average JCT is %.0f s, want under %.0f s", motley, limit)
			}
		})
	}
}

func TestRefereeAcceptsScheduleWithLengthsHidden(t *testing.T) {
	if blind := refereed(t, "rubick-base", "motley", Options{HideLengths: true}); blind >= 5512 {
		t.Errorf("motley's average JCT is %.0f s, no better than fifo's", blind)
	}
}

func BenchmarkReferenceScenarios(b *testing.B) {
	for _, s := range referenceScenarios {
		for _, run := range []struct {
			label, policy string
			options       Options
		}{{"fifo", "fifo", Options{}}, {"motley", "motley", Options{}}, {"motley-blind", "motley", Options{HideLengths: true}}} {
			b.Run(s.name+"/"+run.label, func(b *testing.B) {
				truth := readReference(b, s.name)
				for b.Loop() {
					figures := mustRun(b, truth, run.policy, run.options).Figures()
					b.ReportMetric(float64(figures.AvgJCT), "avg-jct-s")
					b.ReportMetric(float64(figures.P99JCT), "p99-jct-s")
					b.ReportMetric(float64(figures.Restarts), "restarts")
				}
			})
		}
	}
}
