package sim

import (
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
)

// Recorded returns what really happened as a schedule, to be measured like the simulated ones, or nil if that is not known.
func Recorded(s *scenario.Scenario) *Schedule {
	if s.Recorded == nil {
		return nil
	}
	schedule := &Schedule{Scenario: s, Unplaced: true}
	_, last := s.Arrivals()
	for i, ran := range s.Recorded {
		gpus := sched.Allocation{Shares: []sched.Share{{GPUs: s.Jobs[i].Request.GPUs}}}
		schedule.Stints = append(schedule.Stints, Stint{Job: i, Start: ran.Start, End: ran.End, Allocation: gpus})
		schedule.doneInWindow = append(schedule.doneInWindow, float64(max(0, min(last, ran.End)-ran.Start)))
	}
	schedule.sort()
	return schedule
}
