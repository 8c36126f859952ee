// Package sim replays a scenario under a policy, from event to event.
//
// The simulator holds the truth. The policy is handed copies, as its belief, and progress is worked
// out from the truth alone.
package sim

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/scenario"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// simultaneous joins events that only rounding keeps apart.
const simultaneous units.Seconds = 1e-6

var never = units.Seconds(math.Inf(1))

// Options are what the policy is told.
type Options struct {
	HideLengths bool
}

// Stint is a stretch of time in which a job holds one allocation.
type Stint struct {
	Job        int // index into Scenario.Jobs
	Start, End units.Seconds
	sched.Allocation
}

// Schedule is what happened: every stint, in order of start.
type Schedule struct {
	Scenario *scenario.Scenario
	Stints   []Stint
}

// Run decides at every arrival and completion until all jobs have ended.
func Run(ctx context.Context, s *scenario.Scenario, policy sched.Policy, options Options) (*Schedule, error) {
	w := newWorld(s, options)
	for len(w.future)+len(w.active) > 0 {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if w.now = w.nextEvent(); w.now == never {
			return nil, fmt.Errorf("the policy leaves job %q waiting on an idle cluster", w.active[0].Name)
		}
		w.retire()
		w.admit()
		decision, err := sched.Decide(policy, w.belief())
		if err != nil {
			return nil, err
		}
		if err := w.apply(decision); err != nil {
			return nil, err
		}
	}
	slices.SortFunc(w.stints, func(a, b Stint) int { return cmp.Or(cmp.Compare(a.Start, b.Start), a.Job-b.Job) })
	return &Schedule{Scenario: s, Stints: w.stints}, nil
}

// job is a scenario's job in progress.
type job struct {
	*scenario.Job
	index    int
	believed *sched.Menu
	banked   float64 // steps done in earlier stints

	held        sched.Allocation
	since, ends units.Seconds
	step        units.Seconds
}

func (j *job) doneBy(now units.Seconds) float64 {
	if !j.held.Held() {
		return j.banked
	}
	return j.banked + float64(max(0, now-j.since-j.Restart)/j.step)
}

type world struct {
	options        Options
	now            units.Seconds
	future, active []*job // in order of arrival
	stints         []Stint
	state          sched.State
}

func newWorld(s *scenario.Scenario, options Options) *world {
	w := &world{options: options, state: sched.State{Cluster: s.Cluster}}
	beliefs := map[*sched.Menu]*sched.Menu{}
	for i := range s.Jobs {
		truth := &s.Jobs[i]
		if beliefs[truth.Menu] == nil {
			beliefs[truth.Menu] = sched.NewMenu(truth.Menu.Options)
		}
		w.future = append(w.future, &job{Job: truth, index: i, believed: beliefs[truth.Menu], ends: never})
	}
	slices.SortStableFunc(w.future, func(a, b *job) int { return cmp.Compare(a.Submit, b.Submit) })
	return w
}

func (w *world) nextEvent() units.Seconds {
	next := never
	if len(w.future) > 0 {
		next = w.future[0].Submit
	}
	for _, j := range w.active {
		next = min(next, j.ends)
	}
	return next
}

func (w *world) retire() {
	w.active = slices.DeleteFunc(w.active, func(j *job) bool {
		if j.ends > w.now+simultaneous {
			return false
		}
		w.stop(j)
		return true
	})
}

func (w *world) admit() {
	for len(w.future) > 0 && w.future[0].Submit <= w.now {
		w.active, w.future = append(w.active, w.future[0]), w.future[1:]
	}
}

// belief is the state as the policy may know it.
func (w *world) belief() *sched.State {
	w.state.Now, w.state.Jobs = w.now, w.state.Jobs[:0]
	for _, j := range w.active {
		told := sched.Job{
			Name: j.Name, Submitted: j.Submit, Menu: j.believed, Request: j.Request,
			Done: j.doneBy(w.now), Resumable: j.Preemptible, Restart: j.Restart, Current: j.held,
		}
		if !w.options.HideLengths {
			told.Steps = j.Steps
		}
		if j.held.Held() {
			told.Warmup = max(0, j.since+j.Restart-w.now)
		}
		w.state.Jobs = append(w.state.Jobs, told)
	}
	return &w.state
}

func (w *world) apply(decision sched.Decision) error {
	for i, j := range w.active {
		next := decision[i].Allocation
		if next.Equal(j.held) {
			continue
		}
		w.stop(j)
		if !next.Held() {
			continue
		}
		step, ok := j.Menu.Step(w.state.Cluster, next)
		if !ok {
			return fmt.Errorf("job %q has no true speed for plan %q on %s GPUs", j.Name, next.Plan, next.Layout())
		}
		j.held, j.since, j.step = next, w.now, step
		j.ends = w.now + j.Restart + units.Seconds(j.Steps-j.banked)*step
	}
	return nil
}

func (w *world) stop(j *job) {
	if j.held.Held() {
		w.stints = append(w.stints, Stint{Job: j.index, Start: j.since, End: w.now, Allocation: j.held})
		j.banked, j.held, j.ends = j.doneBy(w.now), sched.Allocation{}, never
	}
}
