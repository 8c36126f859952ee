package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// Needs is what a live job allows, and what has been learned of it.
type Needs struct {
	Workload          *cost.Workload // nil for a job that names no model
	Graph             *Graph         // nil for a job that supplies none
	Types             []int
	MinGPUs, MaxGPUs  int
	Batch, MicroBatch int       // 0 if unknown, and for no limit
	Features          []Feature // empty for the default
	GrowBatch         bool      // Batch is for MinGPUs, and grows with the gang
	Fork              bool
	Experience
	// Running stay on the menu, whatever is predicted of them.
	Running []Shape

	Profile *cost.Profile // nil for the default
	Cache   *Cache        // optional
}

// Experience is what running a job has shown. Its JSON form is stored.
type Experience struct {
	Abilities *Abilities    `json:"abilities,omitempty"` // nil until the Python package reports them
	Refused   []Feature     `json:"refused,omitempty"`   // by the script, once it was tried
	TooBig    []Shape       `json:"too_big,omitempty"`   // in the order that they ran out of memory
	Speeds    []Measurement `json:"speeds,omitempty"`
	// HostTooSmall is set once it has run out of host memory while offloading.
	HostTooSmall bool `json:"host_too_small,omitempty"`
}

// Measurement is what was observed of a job in one shape.
type Measurement struct {
	Shape
	Step    units.Seconds `json:"step_s"`
	Peak    units.Bytes   `json:"peak_bytes,omitempty"`
	Reports int           `json:"reports"`
}

// packageDefaults are allowed to a script that uses the Python package, unless its job file says otherwise.
var packageDefaults = []Feature{DDP, Program, FSDP, Recompute, Offload}

// settled fills in what the job file leaves to the script or to Motley.
func (n Needs) settled() Needs {
	if len(n.Features) == 0 {
		// A script that has not reported its abilities may not use the Python package, and would then ignore
		// a leaner plan. Without a model, only running out of memory shows that one is needed.
		n.Features = []Feature{DDP, Program}
		if n.Abilities != nil && (n.Workload != nil || len(n.TooBig) > 0) {
			n.Features = packageDefaults
		}
	} else if !slices.ContainsFunc(n.Features, func(f Feature) bool { return f != Recompute && f != Offload }) {
		n.Features = append([]Feature{DDP, FSDP}, n.Features...)
	}
	if a := n.Abilities; a != nil {
		n.Batch, n.MicroBatch = cmp.Or(n.Batch, a.Batch), leastStated(n.MicroBatch, a.MicroBatch)
	}
	return n
}

func (n *Needs) may(f Feature) bool {
	switch {
	case slices.Contains(n.Refused, f) || f == Offload && n.HostTooSmall:
		return false
	case f == Uneven:
		return n.Abilities.Has(f)
	case n.Abilities != nil && !n.Abilities.Has(f):
		return false
	}
	return n.allows(f)
}

// allows reports whether the job file allows a feature.
func (n *Needs) allows(f Feature) bool {
	return slices.Contains(n.Features, f) || f == Grow && n.GrowBatch || f == Fork && n.Fork
}

// permits reports whether the job file and the script allow a shape.
func (n *Needs) permits(s Shape) bool {
	r, a := s.Recipe, n.Abilities
	switch {
	case slices.ContainsFunc(r.Features(), func(f Feature) bool { return !n.may(f) }):
		return false
	case r.ZeRO+r.TP+r.PP == 0 && !r.Program && s.GPUs > 1 && !n.may(DDP):
		return false
	case a != nil && (r.TP > 0 && !slices.Contains(a.TPDegrees, r.TP) || r.PP > a.Blocks):
		return false
	case a.Alters(s):
		return false
	case r.Program:
		return n.suitsGraph()
	case n.Batch == 0 || a.listsReplicas(r):
		return true
	case a != nil && !a.Has(Uneven) && !n.divides(s):
		return false
	}
	return r.Replicas(s.GPUs) <= n.batch(r)
}

func (n *Needs) batch(r Recipe) int { return n.Batch * max(1, r.Growth) }

// share is the samples of the busiest replica, or 0 if that is not known.
func (n *Needs) share(s Shape) int {
	replicas := s.Recipe.Replicas(s.GPUs)
	return (n.batch(s.Recipe) + replicas - 1) / replicas
}

// pass is the samples that a replica computes at once, or 0 if that is not known.
// A script that makes all its passes alike would change its batch if they did not add up to the share.
func (n *Needs) pass(s Shape) int {
	share := n.share(s)
	size := leastStated(share, leastStated(s.Recipe.MicroBatch, n.MicroBatch))
	for alike := !n.may(Uneven) && !n.Abilities.FixesPasses(); alike && size > 1 && share%size != 0; {
		size--
	}
	return size
}

// divides reports whether all passes of all replicas can be of one size.
func (n *Needs) divides(s Shape) bool {
	return s.Recipe.Program || n.batch(s.Recipe)%(s.Recipe.Replicas(s.GPUs)*max(1, s.Recipe.MicroBatch)) == 0
}

// tooBig reports whether a shape is no leaner than one that ran out of memory on the same GPUs.
// Each failure cuts the passes harder than the last, so that few restarts are spent on them.
// That is a guess, so a shape that has trained is ruled out only by its own failure.
func (n *Needs) tooBig(s Shape) bool {
	if slices.ContainsFunc(n.Speeds, func(m Measurement) bool { return m.Shape == s }) {
		return slices.Contains(n.TooBig, s)
	}
	failures := 0
	for _, failed := range n.TooBig {
		if failed.GPU != s.GPU {
			continue
		}
		failures++
		was := n.pass(failed)
		fewerSamples := was > 1 && n.pass(s) <= max(1, was>>failures)
		leaner := fewerSamples || s.stateShare() < failed.stateShare() || s.Recipe.Recompute && !failed.Recipe.Recompute
		if s == failed || !leaner && s.Recipe.Program == failed.Recipe.Program {
			return true
		}
	}
	return false
}

// stateShare is the part of the weights, gradients and Adam's two moments that one GPU keeps.
func (s Shape) stateShare() float64 {
	r := s.Recipe
	if r.Program {
		return 1 / float64(s.GPUs)
	}
	weights, gradients, moments, replicas := 1.0, 1.0, 2.0, float64(r.Replicas(s.GPUs))
	if r.ZeRO >= 2 {
		gradients, moments = gradients/replicas, moments/replicas
	}
	if r.ZeRO == 3 {
		weights /= replicas
	}
	if r.Offload {
		moments = 0
	}
	return (weights + gradients + moments) / 4 / float64(max(1, r.TP)*max(1, r.PP))
}
