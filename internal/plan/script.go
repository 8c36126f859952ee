package plan

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// Script is what a live job's file allows, and what running it has shown. It narrows the search within a stack.
type Script struct {
	Features   []Feature // empty for the default
	Pinned     string    // the label of the only plan to offer, if there is one
	MicroBatch int       // 0 for no limit
	CPUs       int       // beside each GPU; 0 if not stated
	GrowBatch  bool      // the workload's batch is for the fewest GPUs, and grows with the gang
	Fork       bool
	Graph      *Graph // nil for a job that supplies none
	Experience
	// Running stay on the menu, whatever is predicted of them, and so do the Layouts that they have.
	Running []Shape
	Layouts []cluster.Layout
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

// withDefaults fills in what the job file leaves to the script or to Motley.
func (j Script) withDefaults(hasModel bool) Script {
	onlySavers := !slices.ContainsFunc(j.Features, func(f Feature) bool { return f != Recompute && f != Selective && f != Offload })
	switch {
	case j.Pinned != "":
		j.Features = append(FeaturesOf(Shape{Label: j.Pinned}.Plan()), DDP)
	case len(j.Features) == 0 && j.Abilities != nil && (hasModel || len(j.TooBig) > 0):
		// Without a model, only running out of memory shows that a leaner plan is needed.
		j.Features = packageDefaults
	case len(j.Features) == 0:
		// A script that has not reported its abilities may not use the Python package, and would then ignore a leaner plan.
		j.Features = []Feature{DDP, Program}
	case onlySavers:
		j.Features = append([]Feature{DDP, FSDP}, j.Features...)
	}
	if j.Abilities != nil {
		j.MicroBatch = leastStated(j.MicroBatch, j.Abilities.MicroBatch)
	}
	return j
}

// lists reports whether the job file allows a feature.
func (j *Script) lists(f Feature) bool {
	return slices.Contains(j.Features, f) || f == Grow && j.GrowBatch || f == Fork && j.Fork
}

// may reports whether the job file allows a feature, and the script is not known to lack it.
func (j *Script) may(f Feature) bool {
	switch {
	case slices.Contains(j.Refused, f) || f == Offload && j.HostTooSmall:
		return false
	case j.Abilities == nil:
		return j.lists(f)
	}
	return j.Abilities.Has(f) && (f == Uneven || j.lists(f))
}

// tried lists the shapes that are running or have been measured.
func (j *Script) tried() []Measurement {
	known := slices.Clone(j.Speeds)
	for _, s := range j.Running {
		known = append(known, Measurement{Shape: s})
	}
	return known
}

// HasTried reports whether the job is running, or has been measured, on this type of GPU.
func (j *Script) HasTried(gpu string) bool {
	return slices.ContainsFunc(j.tried(), func(m Measurement) bool { return m.GPU == gpu })
}

func (j *Script) hasRunOn(gpus int) bool {
	return slices.ContainsFunc(j.tried(), func(m Measurement) bool { return m.GPUs == gpus })
}

func (s *searcher) chooseFeatures() {
	var unaided []Feature
	// A job file that names its plans is believed. One that allows all, and so lists programs, has said nothing of its script.
	unknown := s.Script == nil || s.script.Abilities == nil && s.script.lists(Program)
	if unknown && s.hasModel() && s.Stack.NeedsHelp != nil {
		unaided = s.Stack.NeedsHelp(&s.Workload)
	}
	s.features = slices.DeleteFunc(slices.Clone(s.Stack.Features), func(f Feature) bool {
		return slices.Contains(unaided, f) || s.Script != nil && !s.script.may(f)
	})
	for _, d := range demands {
		if !s.may(d.Feature) {
			s.ruledOut = append(s.ruledOut, d.usedBy)
		}
	}
}

func (s *searcher) may(f Feature) bool { return slices.Contains(s.features, f) }

// allows reports whether the stack and the script can run a plan, whose passes and recomputation need not be chosen yet.
func (s *searcher) allows(h cost.Hardware, p cost.Plan) bool {
	s.asked = p // which keeps p off the heap
	for _, usedBy := range s.ruledOut {
		if usedBy(&s.asked) {
			return false
		}
	}
	j, a := &s.script, s.script.Abilities
	replicated := p.DP > 1 && p.ZeRO == 0 && !p.Program
	switch {
	case replicated && !s.may(DDP) && (p.DP == h.GPUs() || s.may(FSDP)):
		return false
	case !a.takesDegrees(&p), a.Alters(p):
		return false
	case p.OffloadCPUs > 0 && h.Nodes[0].GPU.Name == cluster.CPU && len(j.TooBig) == 0 && j.Pinned == "":
		return false // its optimiser is on the host already
	}
	return s.Stack.Combines == nil || s.Stack.Combines(&s.Workload, h, p)
}
