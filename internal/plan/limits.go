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
func (s Search) Limits() (limits []Limit) {
	j := s.Script.withDefaults(len(s.Workload.Model.Order) > 0)
	if j.Abilities != nil {
		limits = append(j.batchLimits(s.MinGPUs, s.MaxGPUs), j.planLimits(s.MaxGPUs, s.Workload.Model.Shape.Experts.Count > 0)...)
	}
	if j.HostTooSmall {
		limits = append(limits, Limit{Cause: HostMemory, Plans: []Feature{Offload}})
	}
	return limits
}

// batchLimits lists the limits on how the batch is divided, with one for each cause.
func (j *Script) batchLimits(minGPUs, maxGPUs int) (limits []Limit) {
	a := j.Abilities
	if a.FixesPasses() {
		limits = append(limits, Limit{Cause: a.KeepsPasses, KeepsPasses: true, Pass: j.MicroBatch})
	}
	if len(a.Replicas) == 0 || j.GrowBatch && j.may(Grow) {
		return limits
	}
	oneGPUEach := !j.may(TP) && !j.may(PP) && !j.may(CP) && !j.may(Fork)
	replicas := slices.DeleteFunc(slices.Clone(a.Replicas), func(count int) bool {
		return count > maxGPUs || oneGPUEach && count < minGPUs
	})
	if everySize := oneGPUEach && len(replicas) > maxGPUs-minGPUs; everySize {
		return limits
	}
	if len(replicas) == 0 {
		replicas = a.Replicas
	}
	if cause := cmp.Or(a.ReplicasCause, a.KeepsPasses, OtherCause); cause != a.KeepsPasses {
		limits = append(limits, Limit{Cause: cause})
	}
	last := &limits[len(limits)-1]
	last.Replicas, last.OneGPUEach = replicas, oneGPUEach
	return limits
}

// planLimits lists the kinds of plan that the script cannot run, with one limit for each obstacle.
// It passes over the forms of a kind that it lists, and over experts in a model that has none.
func (j *Script) planLimits(maxGPUs int, hasExperts bool) (limits []Limit) {
	missed := func(f Feature) bool {
		runs := j.Abilities.Has(f) && !slices.Contains(j.Refused, f)
		return !runs && j.wouldUse(f, maxGPUs)
	}
	for _, f := range Motley.Features {
		if !missed(f) || missed(Refines[f]) || f == EP && !hasExperts && j.Abilities.Experts == 0 {
			continue
		}
		obstacle := j.Abilities.Obstacles[f]
		if i := slices.IndexFunc(limits, func(l Limit) bool { return l.Obstacle == obstacle }); i >= 0 {
			limits[i].Plans = append(limits[i].Plans, f)
		} else {
			limits = append(limits, Limit{Cause: OtherCause, Plans: []Feature{f}, Obstacle: obstacle})
		}
	}
	return limits
}

// wouldUse reports whether the job could be given a kind of plan, if its script ran it.
func (j *Script) wouldUse(f Feature, maxGPUs int) bool {
	needsSeveral := f != Recompute && f != Selective && f != Offload && f != Fork
	if needsSeveral && maxGPUs == 1 || f == Program && j.Graph == nil {
		return false
	}
	return j.lists(f)
}
