package rubick

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	. "github.com/motley-scheduler/motley/internal/sched/schedtest"
	"github.com/motley-scheduler/motley/internal/units"
)

// drawTenants guarantees some of the jobs, in one of two queues.
func drawTenants(t *rapid.T) *sched.State {
	state := Random(t, 9)
	state.Quotas = sched.NewQuotas(state.Cluster)
	state.Quotas.Queues = []sched.Queue{{Name: "x", Quota: 3}, {Name: "y", Quota: 5}}
	for i := range state.Jobs {
		job := &state.Jobs[i]
		job.Queue = rapid.SampledFrom([]string{"", "x", "y"}).Draw(t, "queue")
		if job.Queue != "" {
			job.Promise = job.Request.Fastest(state.Cluster, job.Menu).Step
		}
	}
	return state
}

func TestCurvesRiseAndMinimaKeepThePromiseWithinTheRequest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		state := drawTenants(t)
		job := &state.Jobs[0]
		c := newCurve(state, job)
		for at, p := range c.points {
			if p.options[0].Layout.GPUs() > p.gpus || at > 0 && c.points[at-1].within(p) && c.points[at-1].speedup >= p.speedup {
				t.Fatalf("point %d of %+v is no step up", at, c.points)
			}
		}
		if (c.minimum != nil) != (job.Promise > 0) || c.minimum != nil && (c.minimum.gpus > job.Request.GPUs || c.minimum.speedup < 1) {
			t.Fatalf("the minimum is %+v for the request %+v", c.minimum, job.Request)
		}
	})
}

func TestGuaranteedJobsKeepTheirSpeedWithinTheirQuota(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		state := drawTenants(t)
		all := state.Jobs
		for arrived := range all {
			state.Jobs = all[:arrived+1]
			before := slices.Clone(state.Jobs)
			Step(t, New(sched.Settings{}), state)
			charged := map[string]float64{}
			for i, job := range state.Jobs {
				step, running := job.Menu.Step(state.Cluster, job.Current)
				if job.Promise > 0 && step > job.Promise {
					t.Fatalf("%s runs at %v, and was promised %v", job.Name, step, job.Promise)
				}
				minimum := newCurve(state, &job).minimum
				if minimum == nil || float64(minimum.gpus) > state.Quotas.Queues[state.Quotas.Index(job.Queue)].Quota {
					continue
				}
				if running {
					charged[job.Queue] += float64(minimum.gpus)
				} else if before[i].Current.Held() {
					t.Fatalf("%s is guaranteed, and is preempted", job.Name)
				}
			}
			if charged["x"] > 3 || charged["y"] > 5 {
				t.Fatalf("the queues are charged %v", charged)
			}
		}
	})
}

func TestAMoveOnSlopesRaisesTheSummedSpeedupOrChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCycle(drawTenants(t))
		snapshot := func() (held []sched.Allocation, speedup float64) {
			for _, m := range c.members {
				held, speedup = append(held, c.Holding(m.index)), speedup+c.locate(m).speedup
			}
			return held, speedup
		}
		c.keepGuarantees()
		for _, m := range c.members {
			for _, to := range m.targets() {
				held, speedup := snapshot()
				moved := c.take(m, to, false)
				if nowHeld, now := snapshot(); moved && now <= speedup || !moved && !reflect.DeepEqual(held, nowHeld) {
					t.Fatalf("moved is %v, and %v at %v becomes %v at %v", moved, held, speedup, nowHeld, now)
				}
			}
		}
	})
}

func TestDecisions(t *testing.T) {
	c := Cluster("a:8")
	linear, flat := Menu(c, "a:2=4", "a:4=2", "a:8=1"), Menu(c, "a:2=1.2", "a:4=1.1", "a:8=1")
	guaranteed := func(job sched.Job) sched.Job {
		job.Promise = job.Request.Fastest(c, job.Menu).Step
		return job
	}
	restarted := func(ran units.Seconds) sched.Job {
		job := Running(Job("j", linear, 2), 0, 2)
		job.Restart, job.Starts, job.Ran = 60, 2, ran
		return job
	}
	hog, whole := Running(Job("hog", linear, 2), 0, 8), Job("whole", Menu(c, "a:8=1"), 8)
	starving := whole
	starving.Since = -defaultMaxWait
	for _, test := range []struct {
		name string
		jobs []sched.Job
		want string
	}{
		{"slopes look past a flat stretch", []sched.Job{Job("j", Menu(c, "a:1=1", "a:2=1", "a:4=1.1", "a:8=0.2"), 1)}, "j=8(fastest)"},
		{
			"a flat job shrinks for a steep one",
			[]sched.Job{Running(Job("flat", flat, 2), 0, 8), Job("steep", linear, 4)}, "flat=4(yielded steep) steep=4(best-value)",
		},
		{"a steep job gives nothing to a flat one", []sched.Job{hog, whole}, "hog=8(fastest) whole=0(no-room)"},
		{"a guarantee overrides slopes", []sched.Job{hog, guaranteed(whole)}, "hog=0(yielded whole) whole=8(entitled)"},
		{"so does starving", []sched.Job{hog, starving}, "hog=0(yielded whole) whole=8(overdue)"},
		{
			"a guaranteed job shrinks no further than its minimum",
			[]sched.Job{Running(guaranteed(Job("flat", flat, 4)), 0, 8), Job("steep", linear, 2)}, "flat=4(yielded steep) steep=4(best-value)",
		},
		{"a job that has lost over 3% to restarts stays", []sched.Job{restarted(1900)}, "j=2(best-value)"},
		{"one that has lost less grows", []sched.Job{restarted(2100)}, "j=8(fastest)"},
	} {
		t.Run(test.name, func(t *testing.T) {
			state := State(c, test.jobs...)
			state.Now = 3000
			Expect(t, New(sched.Settings{}), state, test.want)
		})
	}
}

func TestCPUsGoToTheJobThatGainsMostFromThem(t *testing.T) {
	c := Cluster("a:2")
	c.Nodes[0].CPUs = 10
	offload := func(name string, withEight units.Seconds) sched.Job {
		job := Job(name, sched.NewMenu([]sched.Option{
			{Layout: cluster.Layout{1}, Plan: "few", Step: 1, PerGPU: cluster.Host{CPUs: 2}},
			{Layout: cluster.Layout{1}, Plan: "many", Step: withEight, PerGPU: cluster.Host{CPUs: 8}},
		}), 1)
		job.Request.Plan = "few"
		return job
	}
	state, p := State(c, offload("indifferent", 0.9), offload("keen", 0.5)), New(sched.Settings{})
	both := state.Jobs
	state.Jobs = both[:1]
	Step(t, p, state)
	if both[0].Current.PerGPU.CPUs != 8 {
		t.Fatalf("alone, the first job holds %+v", both[0].Current)
	}
	state.Jobs = both
	Step(t, p, state)
	if both[0].Current.PerGPU.CPUs != 2 || both[1].Current.PerGPU.CPUs != 8 {
		t.Errorf("they hold %+v and %+v", both[0].Current, both[1].Current)
	}
}
