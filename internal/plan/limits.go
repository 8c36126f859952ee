package plan

import (
	"cmp"
	"slices"
)

// Limit is something that a job's file allows and that it is not offered.
type Limit struct {
	Cause LimitCause
	// KeepsPasses is set if its passes stay at Pass samples, which is 0 if not known.
	KeepsPasses bool
	Pass        int
	// Replicas has the only numbers that it may have, or is empty for any. OneGPUEach is set if that is also its GPUs.
	Replicas   []int
	OneGPUEach bool
	// Plans are kinds that the script cannot run, and Obstacle its own words for why, which are private to its owner.
	Plans    []Feature
	Obstacle string
}

// Limits lists what running the job has ruled out, on any cluster.
func (n Needs) Limits() []Limit {
	var limits []Limit
	if n.Abilities != nil {
		n = n.settled()
		limits = append(n.batchLimits(), n.planLimits()...)
	}
	if n.HostTooSmall {
		limits = append(limits, Limit{Cause: HostMemory, Plans: []Feature{Offload}})
	}
	return limits
}

// batchLimits lists the limits on how the batch is divided, with one for each cause.
func (n *Needs) batchLimits() (limits []Limit) {
	a := n.Abilities
	if a.FixesPasses() {
		limits = append(limits, Limit{Cause: a.KeepsPasses, KeepsPasses: true, Pass: n.MicroBatch})
	}
	if len(a.Replicas) == 0 || n.GrowBatch && n.may(Grow) {
		return limits
	}
	oneGPUEach := !n.may(TP) && !n.may(PP) && !n.may(Fork)
	replicas := slices.DeleteFunc(slices.Clone(a.Replicas), func(count int) bool {
		return count > n.MaxGPUs || oneGPUEach && count < n.MinGPUs
	})
	if everySize := oneGPUEach && len(replicas) > n.MaxGPUs-n.MinGPUs; everySize {
		return limits
	}
	if len(replicas) == 0 {
		replicas = a.Replicas
	}
	if cause := cmp.Or(a.ReplicasCause, a.KeepsPasses, Script); cause != a.KeepsPasses {
		limits = append(limits, Limit{Cause: cause})
	}
	last := &limits[len(limits)-1]
	last.Replicas, last.OneGPUEach = replicas, oneGPUEach
	return limits
}

// planLimits lists the kinds of plan that the script cannot run, with one limit for each obstacle.
func (n *Needs) planLimits() (limits []Limit) {
	for _, f := range allFeatures {
		if runs := n.Abilities.Has(f) && !slices.Contains(n.Refused, f); runs || !n.wouldUse(f) {
			continue
		}
		obstacle := n.Abilities.Obstacles[f]
		if i := slices.IndexFunc(limits, func(l Limit) bool { return l.Obstacle == obstacle }); i >= 0 {
			limits[i].Plans = append(limits[i].Plans, f)
		} else {
			limits = append(limits, Limit{Cause: Script, Plans: []Feature{f}, Obstacle: obstacle})
		}
	}
	return limits
}

// wouldUse reports whether the job could be given a kind of plan, if its script ran it.
func (n *Needs) wouldUse(f Feature) bool {
	needsSeveral := f != Recompute && f != Offload && f != Fork
	if needsSeveral && n.MaxGPUs == 1 || f == Program && n.Graph == nil {
		return false
	}
	return n.allows(f)
}
