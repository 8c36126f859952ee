package sim

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/motley-scheduler/motley/internal/estimate/length"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/units"
)

// Outlook is what a forecast expects of one job.
type Outlook struct {
	// Start and On are its next start. They are zero if it is running.
	Start, End units.Seconds
	On         sched.Allocation
	// Rough is set if it starts only after the end of a job of unknown length, or ends past what was simulated.
	Rough bool
}

// Forecast runs a live state forward under a policy of its own, taking its beliefs for the truth. The state's cluster
// is what is usable, and its jobs may include later arrivals. Once the policy has been shown effort jobs and nodes in all,
// or ctx ends, the rest is worked out roughly. The result is by job ID, and leaves out jobs that have nowhere to run.
func Forecast(ctx context.Context, present *sched.State, policy sched.Policy, effort int) map[int]Outlook {
	w, outlooks, guessed := resume(present), make(map[int]Outlook, len(present.Jobs)), false
	running := map[int]bool{}
	for _, j := range w.active {
		running[j.view.ID] = len(j.holdings) > 0
	}
	w.options.OnDecision = func(state *sched.State, decision *sched.Decision) {
		effort -= len(state.Jobs) + len(state.Cluster.Nodes)
		for i, next := range decision.Assignments {
			if j := &state.Jobs[i]; next.Held() && !running[j.ID] {
				running[j.ID] = true
				outlooks[j.ID] = Outlook{Start: state.Now, On: next.Allocation, Rough: guessed && state.Now > j.Submitted}
			}
		}
	}
	for len(w.active)+len(w.future) > 0 {
		if err := w.decide(policy); err != nil || effort <= 0 || ctx.Err() != nil || w.nextEvent() >= never {
			break
		}
		w.now = w.nextEvent()
		w.advance()
		for _, ended := range w.state.Ended {
			o := outlooks[ended.ID]
			o.End = w.now
			guessed = guessed || ended.Steps == 0
			outlooks[ended.ID] = o
		}
	}
	w.finishRoughly(outlooks)
	maps.DeleteFunc(outlooks, func(_ int, o Outlook) bool { return !(o.End < maxForecast) })
	return outlooks
}

// maxForecast is in the year 5138, and keeps absurd lengths from becoming dates that cannot be written.
const maxForecast = 1e11

// resume makes a world of a live state.
func resume(present *sched.State) *world {
	s := &scenario.Scenario{Cluster: present.Cluster, Quotas: present.Quotas}
	w := &world{Schedule: Schedule{Scenario: s}, now: present.Now, revisit: never, outages: &outages{}, usable: present.Cluster}
	w.state = sched.State{Quotas: present.Quotas, Lengths: cmp.Or(present.Lengths, &length.Model{})}
	placeable := sched.Placeable(present.Cluster)
	for _, live := range present.Jobs {
		if !placeable(live.Menu) && !live.Current.Held() {
			continue
		}
		truth := &scenario.Job{Name: live.Name, Submit: live.Submitted, Steps: live.Done + w.state.Lengths.Left(live.Length()), Restart: live.Restart, Menu: live.Menu}
		j := &job{
			Job: truth, menu: &toldMenu{Menu: live.Menu}, view: live, forking: sched.DefaultForking,
			done: live.Done, ran: live.Ran, since: w.now, measuredAt: never,
		}
		for _, held := range live.Gangs() {
			step, _ := live.Menu.Step(present.Cluster, held)
			j.holdings = append(j.holdings, holding{Allocation: held, start: w.now, ready: w.now + live.Warmup, step: cmp.Or(step, live.Menu.Options[0].Step)})
		}
		if silent := live.Done == 0 && live.Steps > 0 && live.Pinned(); silent { // it reports no steps, so its time stands in for them
			const mostAssumed = 0.9
			j.done = min(mostAssumed*j.Steps, float64(max(0, live.Ran-live.Restart)/j.holdings[0].step))
		}
		j.ends = j.finishTime()
		if j.Submit > w.now && len(j.holdings) == 0 {
			w.future = append(w.future, j)
		} else {
			w.active = append(w.active, j)
		}
	}
	slices.SortStableFunc(w.future, func(a, b *job) int { return cmp.Compare(a.Submit, b.Submit) })
	return w
}

// finishRoughly lets running jobs finish as they are. It takes the others by priority and then length, each on
// its fewest GPUs of the type that ends it soonest, once the work ahead of it there has been spread over all of that type.
func (w *world) finishRoughly(outlooks map[int]Outlook) {
	c := w.Scenario.Cluster
	capacity, ahead := c.Capacity(), make([]units.Seconds, len(c.Types))
	var waiting []*job
	for _, j := range slices.Concat(w.active, w.future) {
		o := outlooks[j.view.ID]
		o.Rough, o.End = true, j.ends
		outlooks[j.view.ID] = o
		if len(j.holdings) == 0 {
			waiting = append(waiting, j)
		}
		for _, g := range j.holdings {
			for _, share := range g.Shares {
				ahead[c.Nodes[share.Node].Type] += units.Seconds(share.GPUs) * (j.ends - w.now)
			}
		}
	}
	left := func(j *job, step units.Seconds) units.Seconds { return j.Restart + units.Seconds(j.Steps-j.done)*step }
	slices.SortStableFunc(waiting, func(a, b *job) int {
		return cmp.Or(int(b.view.Priority-a.view.Priority), cmp.Compare(left(a, a.Menu.Options[0].Step), left(b, b.Menu.Options[0].Step)))
	})
	for _, j := range waiting {
		o, start := outlooks[j.view.ID], units.Seconds(0)
		var best *sched.Size
		for i := range j.Menu.Sizes {
			if size := &j.Menu.Sizes[i]; (i == 0 || j.Menu.Sizes[i-1].Type != size.Type) && size.GPUs <= capacity[size.Type] {
				if at := max(j.Submit, w.now+ahead[size.Type]/units.Seconds(capacity[size.Type])); at+left(j, size.Step) < o.End {
					best, start, o.End = size, at, at+left(j, size.Step)
				}
			}
		}
		if best != nil {
			ahead[best.Type] += units.Seconds(best.GPUs) * left(j, best.Step)
			o.Start = cmp.Or(o.Start, start)
			outlooks[j.view.ID] = o
		}
	}
}
