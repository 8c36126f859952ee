package paper

import (
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Each round that changes nothing makes the wait for the next this many times longer.
const stretchFactor = 4

// Rounds makes a policy decide only on a grid of times. What happens within a round waits for its
// end, unless nothing is running. Quiet stretches are crossed in ever longer strides.
type Rounds struct {
	Length units.Seconds
	// TakesTurns forbids long strides while any job waits, as its turn may come in any round.
	TakesTurns bool

	start, due units.Seconds // of the current round and the next
	stride     units.Seconds // the time between them, while nothing changes
}

// Propose calls plan if a round begins now, and otherwise leaves every job as it is.
func (r *Rounds) Propose(state *sched.State, plan func(*sched.State) sched.Decision) sched.Decision {
	if len(state.Jobs) == 0 {
		return sched.Decision{}
	}
	running := slices.ContainsFunc(state.Jobs, func(job sched.Job) bool { return job.Current.Held() })
	if state.Now < r.due {
		r.stride = 0
		r.due = r.boundary(state.Now)
		if running && state.Now < r.due {
			return unchanged(state, r.due)
		}
	}
	decision := plan(state)
	r.stride = max(r.Length, stretchFactor*r.stride)
	if !r.quiet(state, decision) {
		r.stride = r.Length
	}
	r.start, r.due = state.Now, state.Now+r.stride
	if decision.Revisit != 0 {
		r.due = min(r.due, r.boundary(decision.Revisit))
	}
	decision.Revisit = r.due
	return decision
}

// boundary returns the first end of a round that is not before a time.
func (r *Rounds) boundary(at units.Seconds) units.Seconds {
	return r.start + r.Length*units.Seconds(max(1, math.Ceil(float64((at-r.start)/r.Length))))
}

func (r *Rounds) quiet(state *sched.State, decision sched.Decision) bool {
	for i := range decision.Assignments {
		if next := &decision.Assignments[i]; !next.Equal(state.Jobs[i].Current) || r.TakesTurns && !next.Held() {
			return false
		}
	}
	return true
}

func unchanged(state *sched.State, until units.Seconds) sched.Decision {
	assignments := make([]sched.Assignment, len(state.Jobs))
	for i := range state.Jobs {
		job := &state.Jobs[i]
		assignments[i] = sched.Assignment{Allocation: job.Current, Copies: job.Copies, Reason: sched.Reason{Cause: sched.Unchanged}}
	}
	return sched.Decision{Assignments: assignments, Revisit: until}
}
