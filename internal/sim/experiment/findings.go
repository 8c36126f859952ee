package experiment

import (
	"cmp"
	"fmt"

	"github.com/motley-scheduler/motley/internal/sim"
)

const replayLacks = "quotas, partitions, reservations or downtime"

// findings puts into words what one policy would have changed in a trace. It is set against fifo if that
// was run, as the rest of its lead over what was recorded comes from what the replay leaves out.
func (e *Experiment) findings(result, fifo *Result) (lines []string) {
	if fifo == result {
		fifo = nil
	}
	if e.Trace == nil || e.Recorded == nil && fifo == nil {
		return nil
	}
	var baseline sim.Figures
	if e.Recorded != nil {
		baseline = e.Recorded.Figures()
		lines = []string{fmt.Sprintf("As recorded, the average job took %s from submission to end, and waited for %s of that.", baseline.AvgJCT, baseline.AvgWait)}
	}
	if result.label() == baselinePolicy {
		return append(lines, e.describeFIFO(*cmp.Or(result.Rigid, &result.Figures), baseline))
	}
	against := "recorded"
	if fifo != nil {
		replayed := *cmp.Or(fifo.Rigid, &fifo.Figures)
		lines = append(lines, e.describeFIFO(replayed, baseline))
		baseline = replayed
		against = "under fifo"
	}
	outcome := func(jobs string, f sim.Figures) string {
		line := fmt.Sprintf("%s, it would take %s under %s, %s %s.", jobs, f.AvgJCT, result.label(), change(f.AvgJCT, baseline.AvgJCT), against)
		if use := change(f.GPUHours, baseline.GPUHours); use != noChange {
			line += fmt.Sprintf(" GPU-hours would be %s %s.", use, against)
		}
		return line
	}
	if rigid := result.Rigid; rigid != nil || e.worlds[0].rigid {
		lines = append(lines, outcome("With jobs as they are (rigid)", *cmp.Or(rigid, &result.Figures)))
	}
	if !e.worlds[0].rigid {
		lines = append(lines, outcome("If all jobs could be paused and resized (elastic)", result.Figures))
	}
	if fifo == nil {
		lines = append(lines, "The replay has no "+replayLacks+", so part of any saving is not the policy's. To see how much, compare it with fifo.")
	}
	return lines
}

func (e *Experiment) describeFIFO(fifo, recorded sim.Figures) string {
	if e.Recorded == nil {
		return fmt.Sprintf("The trace has no start times. Simulated under fifo, a plain queue, the average job takes %s from submission to end.", fifo.AvgJCT)
	}
	gap := change(fifo.AvgJCT, recorded.AvgJCT)
	line := fmt.Sprintf("Simulated under fifo, a plain queue, it takes %s, %s recorded.", fifo.AvgJCT, gap)
	if gap != noChange {
		line += " That gap is the replay's, which has no " + replayLacks + ", so only a gain over fifo counts."
	}
	return line
}

const noChange = "the same as"

func change[T ~float64](now, before T) string {
	switch share := float64(now/before) - 1; {
	case share <= -0.005:
		return percent(-share) + " less than"
	case share >= 0.005:
		return percent(share) + " more than"
	}
	return noChange
}
