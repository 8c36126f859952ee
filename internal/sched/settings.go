package sched

import "github.com/motley-scheduler/motley/internal/units"

// Objective is what a policy should aim at.
type Objective string

// The objectives.
const (
	JCT       Objective = "jct"       // the least average completion time
	Makespan  Objective = "makespan"  // the earliest end of the last job
	Deadlines Objective = "deadlines" // the most deadlines met
)

// Settings are an admin's choices. A policy heeds those that it has a use for, and zero values are defaults.
type Settings struct {
	Objective Objective
	// MaxWait is how long a job may be passed over for later ones.
	MaxWait units.Seconds
	// Explore has a new job's speed measured at several sizes, in place of trusting its menu.
	Explore bool
}

// Forking is how forked copies add up. A job gains the whole speed of its fastest copy and Efficiency
// of each other's, less the share of each round that goes to averaging their parameters.
type Forking struct{ Efficiency, MergeShare float64 }

// DefaultForking is an assumption, not a measurement: a 10 s merge in each 360 s round.
var DefaultForking = Forking{Efficiency: 0.8, MergeShare: 10.0 / 360}

// Rate returns the steps a second of copies that have these rates on their own.
func (f Forking) Rate(rates ...float64) float64 {
	var fastest, sum float64
	for _, rate := range rates {
		fastest, sum = max(fastest, rate), sum+rate
	}
	if len(rates) < 2 {
		return fastest
	}
	return (fastest + f.Efficiency*(sum-fastest)) * (1 - f.MergeShare)
}
