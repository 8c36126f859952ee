package sim

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/units"
)

// referenceScenarios has the average JCTs that the scenarios' README gives: an independent simulator's for
// FIFO with backfill, and that of the prototype which the default policy grew from, and must not fall behind.
// Zero means that there is no such figure.
var referenceScenarios = []struct {
	name            string
	fifo, prototype units.Seconds
}{
	{"rubick-base", 5512, 1052}, {"crius-testbed", 8647, 3672}, {"crius-legacy", 0, 0}, {"crius-philly", 518390, 105226},
	{"gavel-static", 428770, 144700}, {"gavel-poisson", 137035, 71739}, {"hadar-static", 433585, 149577}, {"sia-philly", 37911, 1708},
}

// fifoTolerance is how far FIFO's average JCT may be from the independent one. With one node of each type,
// the rules fix the schedule, and only rounding is left. Otherwise they leave the choice of nodes open, which changes who can backfill.
func fifoTolerance(s *scenario.Scenario, independent units.Seconds) float64 {
	if len(s.Cluster.Nodes) == len(s.Cluster.Types) {
		return 1
	}
	return 0.02 * float64(independent)
}

func readReference(tb testing.TB, name string) *scenario.Scenario {
	s, err := load.Scenario(reference.Path(tb, "scenarios", name), scenario.Changes{})
	if err != nil {
		tb.Fatal(err)
	}
	return s
}

// refereed runs a policy, and has the independent referee confirm the schedule and its figures.
func refereed(t *testing.T, name, policyName string, objective sched.Objective, options Options) Figures {
	schedule := mustRun(t, readReference(t, name), policyName, objective, options)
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
	for field, want := range theirs {
		if math.Abs(ours[field]-want) > 0.001 {
			t.Errorf("%s: %s is %v, but the referee finds %v", policyName, field, ours[field], want)
		}
	}
	return schedule.Figures()
}

// rivals are the other policies, less the one that forks jobs, which is outside the scenarios' rules.
func rivals() (entries []policy.Entry) {
	for _, entry := range policy.All {
		if entry.Name != policy.Default && !entry.Forks {
			entries = append(entries, entry)
		}
	}
	return entries
}

// usesLengths has the rivals that decide, under the jct objective, by how long jobs are said to be.
var usesLengths = map[string]bool{"srtf": true, "hadar": true, "doubling": true}

func TestReferenceSchedulesAreLegalAndTheDefaultLeads(t *testing.T) {
	for _, s := range referenceScenarios {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			ours := refereed(t, s.name, policy.Default, sched.JCT, Options{}).AvgJCT
			blind := refereed(t, s.name, policy.Default, sched.JCT, Options{HideLengths: true}).AvgJCT
			if s.prototype > 0 && ours > s.prototype {
				t.Errorf("the average JCT is %.0f s, and the prototype's %.0f s", ours, s.prototype)
			}
			for _, rival := range rivals() {
				theirs := refereed(t, s.name, rival.Name, sched.JCT, Options{HideLengths: !usesLengths[rival.Name]}).AvgJCT
				if theirs <= ours || !usesLengths[rival.Name] && theirs < blind {
					t.Errorf("%s takes %.0f s, against %.0f s, or %.0f s with lengths unknown", rival.Name, theirs, ours, blind)
				}
				if rival.Name == "fifo" && s.fifo > 0 && math.Abs(float64(theirs-s.fifo)) > fifoTolerance(readReference(t, s.name), s.fifo) {
					t.Errorf("fifo takes %.0f s, too far from the independent %.0f s", theirs, s.fifo)
				}
			}
		})
	}
}

const seeds = 5

func meanWithErrors(tb testing.TB, s *scenario.Scenario, policyName string) (jct float64) {
	for seed := range uint64(seeds) {
		jct += float64(mustRun(tb, s, policyName, sched.JCT, Options{SpeedError: 1.2, LengthError: 2, Seed: 1 + seed}).Figures().AvgJCT) / seeds
	}
	return jct
}

func TestReferenceLeadSurvivesWrongBeliefs(t *testing.T) {
	for _, s := range referenceScenarios {
		if s.name == "crius-philly" {
			continue // it takes minutes, so only the benchmark runs it
		}
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			truth := readReference(t, s.name)
			ours := meanWithErrors(t, truth, policy.Default)
			for _, rival := range rivals() {
				if theirs := meanWithErrors(t, truth, rival.Name); theirs <= ours {
					t.Errorf("%s takes %.0f s, against %.0f s", rival.Name, theirs, ours)
				}
			}
		})
	}
}

// The policy plans again after each hundredth of the time left, so a hundredth is what it may lose to the bound.
func TestReferenceMakespanIsWithinOnePercentOfItsBound(t *testing.T) {
	const bound = 1_097_600 // by the scenarios' README, no schedule ends sooner
	got := refereed(t, "gavel-static", policy.Default, sched.Makespan, Options{}).Makespan
	if got < bound || got > 1.01*bound {
		t.Errorf("it ends at %.0f s, against a bound of %d s", got, bound)
	}
}

// meetable counts the deadlines that a job could meet with the cluster to itself. No policy can meet more.
func meetable(s *scenario.Scenario) (count int) {
	for _, job := range s.Jobs {
		if job.Submit+job.Alone <= job.Deadline {
			count++
		}
	}
	return count
}

func TestReferenceDeadlinesMetAreTheMostOrAllThatCanBe(t *testing.T) {
	for _, name := range []string{"crius-testbed", "crius-philly"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ours := refereed(t, name, policy.Default, sched.Deadlines, Options{}).DeadlinesMet
			if ours == meetable(readReference(t, name)) {
				return
			}
			for _, rival := range rivals() {
				if theirs := refereed(t, name, rival.Name, sched.Deadlines, Options{}).DeadlinesMet; theirs >= ours {
					t.Errorf("%s meets %d deadlines, against %d", rival.Name, theirs, ours)
				}
			}
		})
	}
}

func TestReferenceGuaranteesAreKept(t *testing.T) {
	ours := refereed(t, "rubick-tenants", policy.Default, sched.JCT, Options{})
	for _, rival := range rivals() {
		if theirs := refereed(t, "rubick-tenants", rival.Name, sched.JCT, Options{}); theirs.GuaranteedJCT < ours.GuaranteedJCT || ours.Breaches > 0 {
			t.Errorf("%s has %+v, against %+v", rival.Name, theirs, ours)
		}
	}
}
