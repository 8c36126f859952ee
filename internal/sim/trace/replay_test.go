package trace

import (
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim"
)

type failer interface{ Fatal(...any) }

func replayed(t failer, rows, clusterText string, a Assumptions) *Replay {
	trace, err := read("job,submit_s,gpus,duration,gpu_type,wait_s\n" + rows)
	if err != nil {
		t.Fatal(err)
	}
	c, _, err := trace.Cluster(nil)
	if clusterText != "" {
		c, err = cluster.ReadInline(clusterText)
	}
	if err != nil {
		t.Fatal(err)
	}
	r, err := trace.Replay(Target{Cluster: c, Names: cluster.Names{"old": "t4"}}, a)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestMenusFollowTheAssumptions(t *testing.T) {
	for _, test := range []struct {
		row  string
		a    Assumptions
		want string
	}{
		{"j,0,8,10,a100", DefaultAssumptions, "A100 8+8 0.625, A100 8 1, A100 4 2"},
		{"j,0,3,10,old", Assumptions{Resize: 4, Scaling: 1}, "T4 6 0.5, T4 3 1, T4 2 1.5, T4 1 3"},
		{"j,0,0.5,10,", Assumptions{Rigid: true}, "A100 1 1, T4 1 1"},
		{"j,0,1,10,h100", Assumptions{Rigid: true}, "A100 1 1, T4 1 1"},
		{"j,0,1,10,t4", Assumptions{Speeds: map[string]float64{"a100": 4, "t4": 1}}, "A100 1 0.25, T4 1 1"},
		{"j,0,1,10,", Assumptions{Speeds: map[string]float64{"a100": 4, "t4": 1}}, "A100 1 0.75, T4 1 3"},
		{"j,0,1,10,a100", Assumptions{PeakSpeeds: true}, "A100 1 1"},
		{"j,0,1,10,t4", Assumptions{PeakSpeeds: true}, "A100 1 0.181, T4 1 1"},
	} {
		r := replayed(t, test.row, "16xa100,8xt4", test.a)
		var got []string
		for _, o := range r.Jobs[0].Menu.Options {
			name, _, _ := strings.Cut(r.Cluster.Types[o.Type].Name, "-")
			got = append(got, fmt.Sprintf("%s %s %.3g", name, o.Layout, float64(o.Step)))
		}
		if strings.Join(got, ", ") != test.want {
			t.Errorf("%s with %+v: got %v, want %s", test.row, test.a, got, test.want)
		}
	}
}

func TestWhatDoesNotFitIsReported(t *testing.T) {
	r := replayed(t, "big,0,16,10,,0\nodd,0,8,10,quadro,0\npart,0,0.5,10,,0", "8xa100", DefaultAssumptions)
	notes := strings.Join(r.Notes, " ")
	if len(r.Jobs) != 2 || fmt.Sprint(r.TooLarge) != "[{2 big too-large }]" {
		t.Errorf("got %v", r.TooLarge)
	}
	for _, want := range []string{"lacks the GPU type of 1 job (quadro)", "rounded up", "held up to 9 GPUs at once and this cluster has 8"} {
		if !strings.Contains(notes, want) {
			t.Errorf("%q does not say %q", notes, want)
		}
	}
}

func TestAMadeUpClusterIsAsLargeAsTheTraceShows(t *testing.T) {
	for rows, want := range map[string]string{
		"a,0,8,10,,0\nb,0,4,10,,5\nc,0,8,10,,10\nd,0,1,10,v100,0": "12 × gpu, 1 × v100",
		"a,0,4,50\nb,0,4,50\nc,0,4,50\nd,100,4,50":                "10 × gpu",
	} {
		if got := replayed(t, rows, "", DefaultAssumptions).Cluster.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestFIFOReplaysAFIFOClusterAsItWasRecorded(t *testing.T) {
	r := replayed(t, "a,0,8,100,,0\nb,10,4,30,,90\nc,20,8,5,,110", "8xa100", DefaultAssumptions)
	fifo, _ := policy.New("fifo", sched.Settings{})
	schedule, err := sim.Run(t.Context(), r.Scenario, fifo, sim.Options{HideLengths: true})
	if err != nil {
		t.Fatal(err)
	}
	got, want := schedule.Figures(), sim.Recorded(r.Scenario).Figures()
	got.Decisions = 0
	if got != want || math.Abs(float64(want.AvgWait)-200.0/3) > 1e-9 {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestALongQueueIsShortenedWithoutChangingWhoRunsWhen(t *testing.T) {
	const jobs = 600
	var rows strings.Builder
	for i := range jobs {
		fmt.Fprintf(&rows, "j%d,%d,%d,%d,%s,0\n", i, i/2, 1+i%2, 50+i*37%200, []string{"a100", "a100", "t4"}[i%3])
	}
	s := replayed(t, rows.String(), "4xa100,4xt4", Assumptions{Rigid: true}).Scenario
	run := func(name string, shorten bool) (figures sim.Figures, mostShown int) {
		p, _ := policy.New(name, sched.Settings{})
		schedule, err := sim.Run(t.Context(), s, p, sim.Options{HideLengths: true, ShortenQueues: shorten, OnDecision: func(s *sched.State, _ *sched.Decision) {
			mostShown = max(mostShown, len(s.Jobs))
		}})
		if err != nil {
			t.Fatal(err)
		}
		return schedule.Figures(), mostShown
	}
	for name, tolerance := range map[string]float64{"fifo": 0, policy.Default: 0.02} {
		want, all := run(name, false)
		got, shown := run(name, true)
		if off := math.Abs(float64(got.AvgJCT/want.AvgJCT) - 1); off > tolerance || shown > all/4 || name == "fifo" && got != want {
			t.Errorf("%s was shown %d jobs of %d, and gives %+v, want %+v", name, shown, all, got, want)
		}
	}
}

// Until a job ends, a policy is shown the very same whether it will run for long or not.
func TestAJobsLengthDoesNotReachThePolicy(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		a := rapid.SampledFrom([]Assumptions{DefaultAssumptions, {Rigid: true}, {Resize: 4, Scaling: 1, Restart: 600, PeakSpeeds: true}}).Draw(rt, "assumptions")
		var rows string
		for i := range rapid.IntRange(0, 5).Draw(rt, "others") {
			rows += fmt.Sprintf("o%d,%d,%d,%d,,0\n", i, rapid.IntRange(0, 500).Draw(rt, "submit"), rapid.IntRange(1, 8).Draw(rt, "gpus"), rapid.IntRange(1, 900).Draw(rt, "run"))
		}
		shown := func(length int) (states []sched.State) {
			over := false
			p, _ := policy.New(policy.Default, sched.Settings{})
			options := sim.Options{HideLengths: true, OnDecision: func(s *sched.State, _ *sched.Decision) {
				over = over || slices.ContainsFunc(s.Ended, func(j sched.Job) bool { return j.Name == "j" })
				if !over {
					states = append(states, sched.State{Now: s.Now, Cluster: s.Cluster, Quotas: s.Quotas, Jobs: slices.Clone(s.Jobs), Ended: slices.Clone(s.Ended)})
				}
			}}
			if _, err := sim.Run(t.Context(), replayed(rt, fmt.Sprintf("j,100,2,%d,,%d\n", length, length)+rows, "4xa100,8xt4", a).Scenario, p, options); err != nil {
				rt.Fatal(err)
			}
			return states
		}
		short, long := shown(rapid.IntRange(1, 2000).Draw(rt, "length")), shown(5000)
		if len(short) == 0 || len(long) < len(short) || !reflect.DeepEqual(short, long[:len(short)]) {
			rt.Fatal("the policy was shown different states")
		}
	})
}
