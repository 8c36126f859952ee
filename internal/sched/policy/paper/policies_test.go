package paper_test

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	. "github.com/motley-scheduler/motley/internal/sched/schedtest"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/units"
)

var published = []string{"srtf", "gavel", "sia", "crius", "rubick", "hadar", "hadare", "doubling"}

// drawWorkload has jobs of every sort arrive over time.
func drawWorkload(t *rapid.T) *scenario.Scenario {
	state := Random(t, 10)
	for n := range state.Cluster.Nodes {
		state.Cluster.Nodes[n].CPUs = 8
	}
	s := &scenario.Scenario{Cluster: state.Cluster, Quotas: sched.NewQuotas(state.Cluster)}
	for _, job := range state.Jobs {
		pick := func(label string, values ...int) int { return rapid.SampledFrom(values).Draw(t, label) }
		options := slices.Clone(job.Menu.Options)
		for o := range options {
			options[o].PerGPU.CPUs = pick("cpus", 0, 2, 8/options[o].Layout[0])
		}
		menu := sched.NewMenu(options)
		if pick("rigid", 0, 0, 1) == 1 {
			menu = menu.Only(func(o *sched.Option) bool { return o.Layout.GPUs() == job.Request.GPUs })
		}
		resumable := pick("resumable", 1, 1, 0) == 1
		s.Jobs = append(s.Jobs, scenario.Job{
			Name: job.Name, Submit: units.Seconds(pick("submit", 0, 0, 50, 2000)), Steps: job.Steps / 4, Batch: 1, Menu: menu,
			Restart: units.Seconds(pick("restart", 0, 60, 400)), Request: job.Request, Preemptible: resumable, Forkable: resumable,
			Terms: sched.Terms{
				Deadline: units.Seconds(pick("deadline", 0, 100, 5000)),
				Promise:  units.Seconds(pick("guaranteed", 0, 0, 1)) * job.Request.Fastest(s.Cluster, menu).Step,
			},
		})
	}
	return s
}

func TestEveryJobEndsRepeatablyDespiteWrongBeliefsAndFailures(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		s := drawWorkload(r)
		options := sim.Options{HideLengths: rapid.Bool().Draw(r, "hide"), Seed: rapid.Uint64().Draw(r, "seed")}
		if rapid.Bool().Draw(r, "trouble") {
			options.SpeedError, options.LengthError, options.MTBF, options.Repair = 1.2, 2, 20_000, 1000
		}
		settings := sched.Settings{
			Objective: rapid.SampledFrom([]sched.Objective{sched.JCT, sched.Makespan, sched.Deadlines}).Draw(r, "objective"),
			Explore:   rapid.Bool().Draw(r, "explore"), MaxWait: units.Seconds(500 * rapid.IntRange(0, 1).Draw(r, "wait")),
		}
		for _, name := range published {
			var stints [2][]sim.Stint
			for run := range stints {
				p, _ := policy.New(name, settings)
				schedule, err := sim.Run(t.Context(), s, p, options)
				if err != nil {
					r.Fatalf("%s: %v", name, err)
				}
				stints[run] = schedule.Stints
			}
			if !reflect.DeepEqual(stints[0], stints[1]) {
				r.Fatalf("%s: two runs differ", name)
			}
		}
	})
}

func TestAJobThatCannotBeResizedLaterGetsTheCountItAskedFor(t *testing.T) {
	c := Cluster("a:8")
	for _, name := range published {
		job := Job("j", Menu(c, "a:1=8", "a:2=4", "a:3=3", "a:4=2", "a:8=1"), 3)
		job.Resumable = false
		p, _ := policy.New(name, sched.Settings{Explore: true})
		if got := Step(t, p, State(c, job)).Assignments[0].GPUs(); got != 3 {
			t.Errorf("%s gives it %d GPUs", name, got)
		}
	}
}

// In a live run menus are rebuilt for every decision, and may no longer list what a job holds.
func TestAJobMayHoldWhatItsMenuNoLongerLists(t *testing.T) {
	c := Cluster("a:4")
	for _, name := range published {
		p, _ := policy.New(name, sched.Settings{})
		state := State(c, Running(Job("stale", nil, 2), 0, 3), Job("new", nil, 2))
		for range 8 {
			state.Jobs[0].Menu, state.Jobs[1].Menu = Menu(c, "a:2=1"), Menu(c, "a:2=1")
			Step(t, p, state)
		}
		if !state.Jobs[0].Current.Held() {
			t.Errorf("%s leaves the job waiting", name)
		}
	}
}
