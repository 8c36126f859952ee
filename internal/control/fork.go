package control

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/estimate"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// timingSteps is each copy's round while no copy's speed is known.
const timingSteps = 20

// directCopies gives a forked job's copies their next orders, once all have carried out the last.
func (t *task) directCopies() {
	waiting := slices.DeleteFunc(t.working(), func(a *attempt) bool { return !a.Ready || a.Doing != "" })
	if len(waiting) == 0 {
		return
	}
	if slices.ContainsFunc(t.attempts, func(a *attempt) bool { return a.Doing != "" }) {
		for _, a := range t.working() {
			if a.Doing == job.RunRound && t.Clock() > a.Due {
				a.stop(t.Grace(), sched.Reason{}) // it hands in what it has, and starts again
			}
		}
		return
	}
	switch {
	case !t.Merged:
		waiting[0].assign(job.Order{Kind: job.Merge})
	case t.SavedStep >= t.Steps:
		waiting[0].assign(job.Order{Kind: job.Finish})
		for _, a := range t.working() {
			if a != waiting[0] {
				a.stop(t.Grace(), sched.Reason{})
			}
		}
	default:
		t.startRound(waiting)
	}
}

func (a *attempt) assign(order job.Order) {
	a.Give(order)
	a.Doing, a.Ordered = order.Kind, a.now()
	a.task.changed = true
}

// startRound divides a round's steps among the copies by their speeds.
func (t *task) startRound(copies []*attempt) {
	const overrun, slack = 3, 30
	length := t.Spec.MergeEvery
	if len(copies) < len(t.wantedGangs()) { // a copy that is starting up can join only the next round
		length = min(length, cmp.Or(t.Start, estimate.AssumedStart))
	}
	menu, paces, rate := t.menu.Fit(t.Speeds), make([]float64, len(copies)), 0.0
	for i, a := range copies {
		believed, _ := menu.Step(t.nodes.cluster, a.held)
		paces[i] = float64(cmp.Or(a.Pace, believed, 1))
		rate += 1 / paces[i]
	}
	steps := int(min(math.Ceil(rate*float64(length)), float64(t.Steps-t.SavedStep)))
	if slices.ContainsFunc(copies, func(a *attempt) bool { return a.Pace == 0 }) {
		steps = min(steps, timingSteps*len(copies))
	}
	offset := 0
	for i, quota := range job.Divide(steps, paces, 0, steps) {
		if a := copies[i]; quota > 0 {
			a.assign(job.Order{Kind: job.RunRound, Offset: offset, Steps: quota})
			a.Due = t.Clock() + slack + overrun*max(t.Spec.MergeEvery, units.Seconds(float64(quota)*paces[i]))
			t.Merged = false
			offset += quota
		}
	}
}

// hearAsCopy notes a copy's report, and returns it in terms of the whole job.
func (a *attempt) hearAsCopy(report job.Report) job.Report {
	t := a.task
	switch report.Event {
	case job.Stepped:
		done := max(a.Unsaved, report.Step-t.SavedStep)
		report.Step = t.Step + done - a.Unsaved
		a.Unsaved = done
		a.Pace = cmp.Or(report.StepTime, a.Pace)
	case job.HandedIn:
		if a.Pace == 0 && report.Steps > 0 && a.Doing != "" {
			a.Pace = (a.now() - a.Ordered) / units.Seconds(report.Steps)
		}
		t.Step += report.Steps - a.Unsaved
		a.Unsaved, a.Doing = 0, ""
	case job.Saved:
		t.Merged, a.Doing = true, ""
	case job.Left:
		if a.Doing != job.Finish {
			report.Event = ""
		}
	}
	return report
}
