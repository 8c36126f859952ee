package motley

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/units"
)

// admitDeadlines picks the jobs whose deadlines to go for, by Moore and Hodgson's rule: take them in
// order of deadline, and whenever the cluster could not have done all their work by then, drop the
// largest. The rest, and jobs that are already too late, run as best effort.
func (r *round) admitDeadlines() {
	type candidate struct {
		*bidder
		work, gpus float64
		time       units.Seconds
	}
	var candidates, admitted []candidate
	for _, b := range r.order {
		c := candidate{bidder: b, work: math.Inf(1)}
		r.eachWay(b, func(time units.Seconds, gpus float64) {
			if work := float64(time) * gpus; r.Now+time <= b.Deadline && work < c.work {
				c.work, c.gpus, c.time = work, gpus, time
			}
		})
		if c.time > 0 {
			candidates = append(candidates, c)
		}
	}
	slices.SortStableFunc(candidates, func(a, b candidate) int { return cmp.Compare(a.Deadline, b.Deadline) })
	total := 0.0
	for _, c := range candidates {
		at, _ := slices.BinarySearchFunc(admitted, c.work, func(a candidate, work float64) int { return cmp.Compare(a.work, work) })
		admitted = slices.Insert(admitted, at, c)
		total += c.work
		if last := len(admitted) - 1; total > r.gpus*float64(c.Deadline-r.Now) && last > 0 {
			total -= admitted[last].work
			admitted = admitted[:last]
		}
	}
	for _, c := range admitted {
		c.timeLeft = c.Deadline - r.Now
		// GPUs go first to the jobs with the least slack and the least work.
		c.onTime = deadlineLift * c.gpus * float64(c.time/c.timeLeft) * math.Sqrt(admitted[len(admitted)/2].work/c.work)
		c.lastStart = c.Deadline - c.time
	}
}
