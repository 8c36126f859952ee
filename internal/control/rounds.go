package control

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/units"
)

// duty is what a copy of a forked job is doing in HadarE's cycle: train a round, merge, and again.
type duty struct {
	order   string        // the kind that it is carrying out; empty while it waits
	ordered units.Seconds // when
	due     units.Seconds // when a round counts as overrun
	unsaved int           // steps trained in its round and not yet handed in
	// pace is its own step time. Copies of one shape can differ, as when one shares its processor.
	pace units.Seconds
}

// timingSteps is each copy's round while no copy's speed is known.
const timingSteps = 20

// conduct gives a forked job's copies their next orders, once all have carried out the last.
func (l *Loop) conduct(t *task) {
	if t.UsesPackage() && !t.Abilities.Has(plan.Fork) && len(t.working()) > 0 && t.working()[0].ready {
		t.outcome = &Event{Kind: Failed, Exit: backend.Exit{Failure: "its script cannot be forked; remove fork from the job"}}
		l.stopAll(t, t.Grace())
		return
	}
	waiting := slices.DeleteFunc(t.working(), func(g *gang) bool { return !g.ready || g.order != "" })
	if len(waiting) == 0 {
		return
	}
	if slices.ContainsFunc(t.gangs, func(g *gang) bool { return g.order != "" }) {
		for _, g := range t.working() {
			if g.order == job.RunRound && l.Clock() > g.due {
				l.stop(g, t.Grace()) // it hands in what it has, and starts again
			}
		}
		return
	}
	switch {
	case !t.merged:
		l.assign(waiting[0], job.Order{Kind: job.Merge})
	case t.SavedStep >= t.Steps:
		if l.assign(waiting[0], job.Order{Kind: job.Finish}) {
			for _, g := range t.working() {
				if g != waiting[0] {
					l.stop(g, t.Grace())
				}
			}
		}
	default:
		l.startRound(t, waiting)
	}
}

func (l *Loop) assign(g *gang, order job.Order) bool {
	if !l.Backend.Post(g.Gang, order) {
		return false
	}
	g.order, g.ordered = order.Kind, l.Clock()
	return true
}

// startRound divides a round's steps among the copies by their speeds.
func (l *Loop) startRound(t *task, copies []*gang) {
	const overrun, slack = 3, 30
	length := t.Spec.MergeEvery
	if len(copies) < len(t.wantedGangs()) { // a copy that is starting up can join only the next round
		length = min(length, cmp.Or(t.Start, assumedStart))
	}
	menu, rates, sum := t.entries.Believed(t.Speeds), make([]float64, len(copies)), 0.0
	for i, g := range copies {
		believed, _ := menu.Step(l.Cluster, g.held)
		rates[i] = float64(1 / cmp.Or(g.pace, believed, 1))
		sum += rates[i]
	}
	steps := int(min(math.Ceil(sum*float64(length)), float64(t.Steps-t.SavedStep)))
	timed := !slices.ContainsFunc(copies, func(g *gang) bool { return g.pace == 0 })
	if !timed {
		steps = min(steps, timingSteps*len(copies))
	}
	offset := 0
	for i, quota := range job.Divide(steps, rates) {
		if g := copies[i]; quota > 0 && l.assign(g, job.Order{Kind: job.RunRound, Offset: offset, Steps: quota}) {
			g.due = l.Clock() + slack + overrun*max(t.Spec.MergeEvery, units.Seconds(float64(quota)/rates[i]))
			t.merged, offset = false, offset+quota
		}
	}
}

// hearCopy notes a copy's report, and returns it in terms of the whole job.
func (l *Loop) hearCopy(t *task, g *gang, report job.Report) job.Report {
	switch report.Event {
	case job.Stepped:
		done := max(g.unsaved, report.Step-t.SavedStep)
		report.Step, g.unsaved, g.pace = t.Step+done-g.unsaved, done, cmp.Or(report.StepTime, g.pace)
	case job.HandedIn:
		if g.pace == 0 && report.Steps > 0 && g.order != "" {
			g.pace = (l.Clock() - g.ordered) / units.Seconds(report.Steps)
		}
		t.Step, g.unsaved, g.order = t.Step+report.Steps-g.unsaved, 0, ""
	case job.Saved:
		t.merged, g.order = true, ""
	case job.Left:
		if g.order != job.Finish && g.entry.Shape.GPUs > 0 {
			report.Event = ""
		}
	}
	return report
}
