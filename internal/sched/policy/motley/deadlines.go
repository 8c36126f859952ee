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
	type hopeful struct {
		*bidder
		work, gpus float64
		time       units.Seconds
	}
	var hopefuls, admitted []hopeful
	for _, b := range r.order {
		h := hopeful{bidder: b, work: math.Inf(1)}
		r.eachWay(b, func(time units.Seconds, gpus float64) {
			if work := float64(time) * gpus; r.Now+time <= b.Deadline && work < h.work {
				h.work, h.gpus, h.time = work, gpus, time
			}
		})
		if h.time > 0 {
			hopefuls = append(hopefuls, h)
		}
	}
	slices.SortStableFunc(hopefuls, func(a, b hopeful) int { return cmp.Compare(a.Deadline, b.Deadline) })
	total := 0.0
	for _, h := range hopefuls {
		at, _ := slices.BinarySearchFunc(admitted, h.work, func(a hopeful, work float64) int { return cmp.Compare(a.work, work) })
		admitted, total = slices.Insert(admitted, at, h), total+h.work
		if last := len(admitted) - 1; total > r.gpus*float64(h.Deadline-r.Now) && last > 0 {
			admitted, total = admitted[:last], total-admitted[last].work
		}
	}
	for _, h := range admitted {
		h.timeLeft = h.Deadline - r.Now
		// GPUs go first to the jobs with the least slack and the least work.
		h.onTime = deadlineLift * h.gpus * float64(h.time/h.timeLeft) * math.Sqrt(admitted[len(admitted)/2].work/h.work)
		h.lastStart = h.Deadline - h.time
	}
}
