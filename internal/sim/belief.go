package sim

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/units"
)

// Each kind of chance has its own stream, so that a seed gives every policy the same world.
const (
	speedStream = iota
	lengthStream
	failureStream
)

// belief is what is thought of a menu's speeds. Jobs that share a true menu share what is learned of it.
type belief struct {
	menu  *sched.Menu
	noisy bool
}

func noise(source *rand.Rand, factor float64) float64 {
	if factor <= 1 {
		return 1
	}
	return math.Pow(factor, source.NormFloat64())
}

func newJobs(s *scenario.Scenario, options Options) []*job {
	speeds, lengths := rand.New(rand.NewPCG(options.Seed, speedStream)), rand.New(rand.NewPCG(options.Seed, lengthStream))
	beliefs := map[*sched.Menu]*belief{}
	jobs := make([]*job, len(s.Jobs))
	for i := range s.Jobs {
		truth := &s.Jobs[i]
		if beliefs[truth.Menu] == nil {
			believed := slices.Clone(truth.Menu.Options)
			for o := range believed {
				believed[o].Step *= units.Seconds(noise(speeds, options.SpeedError))
			}
			beliefs[truth.Menu] = &belief{menu: sched.NewMenu(believed), noisy: options.SpeedError > 1}
		}
		j := &job{Job: truth, belief: beliefs[truth.Menu], forking: options.Forking, ends: never, measuredAt: never}
		j.view = sched.Job{
			ID: i, Name: j.Name, Kind: j.Model, Submitted: j.Submit, Since: j.Submit, Request: j.Request,
			Resumable: j.Preemptible, Forkable: j.Forkable, Restart: j.Restart, Terms: j.Terms,
		}
		if !options.HideLengths {
			j.view.Steps = j.Steps * noise(lengths, options.LengthError)
		}
		jobs[i] = j
	}
	return jobs
}

func (b *belief) isWrongAbout(c *cluster.Cluster, g gang) bool {
	return b.noisy && b.menu.Find(c, g.Allocation).Step != g.step
}

// learn replaces the belief about the option that the job is running with its observed step time.
func (j *job) learn(c *cluster.Cluster) {
	old, options := j.belief.menu, slices.Clone(j.belief.menu.Options)
	running := old.Find(c, j.gangs[0].Allocation)
	for i := range options {
		if &old.Options[i] == running {
			options[i].Step = j.gangs[0].step
		}
	}
	j.belief.menu, j.measuredAt = sched.NewMenu(options), never
}

// told brings the policy's view of the job up to date.
func (j *job) told(w *world) *sched.Job {
	v := &j.view
	if v.Menu != j.belief.menu && j.Promise > 0 {
		v.Promise = j.Request.Fastest(w.Scenario.Cluster, j.belief.menu).Step
	}
	v.Menu, v.Done, v.Ran, v.Warmup = j.belief.menu, j.doneBy(w.now), j.ran, 0
	if len(j.gangs) > 0 {
		v.Ran += w.now - j.since
		v.Warmup = max(0, j.gangs[0].ready-w.now)
	}
	return v
}
