package experiment

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/sim/report"
	"github.com/motley-scheduler/motley/internal/units"
)

func (e *Experiment) comparison(trials []*trial, results []*Result) report.Comparison {
	c := report.Comparison{Title: "Scheduling " + filepath.Base(e.Name)}
	var baseline *Result
	if i := slices.IndexFunc(results, func(r *Result) bool { return r.label() == baselinePolicy }); i >= 0 {
		baseline = results[i]
	}
	c.Findings = e.findings(results[0], baseline)
	legend := "JCT is job completion time, from submission to end."
	if e.Trace != nil {
		c.Headings, c.Rows = e.replayTable(results, baseline)
	} else {
		c.Headings, c.Rows = scenarioTable(results)
		legend += " Throughput is in samples a second, and in jobs at their requested speed."
	}
	if results[0].Rigid != nil {
		legend += " JCTs and waits are averages, and the last three columns are for elastic jobs."
	}
	c.Assumptions = append(slices.Clone(e.Assumptions), legend)
	for _, t := range trials {
		switch label := t.label(); {
		case t.name == trials[0].name && !t.rigid && results[0].Rigid != nil:
			c.Runs = append(c.Runs, report.Run{Label: label + ", elastic jobs", Schedule: t.schedule})
		case t.rigid == trials[0].rigid:
			c.Runs = append(c.Runs, report.Run{Label: label, Schedule: t.schedule})
		case t.name == trials[0].name:
			c.Runs = append(c.Runs, report.Run{Label: label + ", rigid jobs", Schedule: t.schedule})
		}
	}
	if e.Recorded != nil {
		c.Runs = append(c.Runs, report.Run{Label: "recorded", Schedule: e.Recorded})
	}
	return c
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func ratio(a, b units.Seconds) string { return fmt.Sprintf("%.2f×", float64(a/b)) }

// scenarioTable has a column for deadlines and guarantees only if the workload has them.
func scenarioTable(results []*Result) (headings []string, rows [][]any) {
	first := results[0]
	headings = []string{"Policy", "Avg JCT", "vs " + first.Policy, "p99 JCT", "Makespan", "Utilisation", "Samples/s", "Jobs' speed", "Restarts"}
	if first.Deadlines > 0 {
		headings = append(headings, "On time")
	}
	if first.GuaranteedJCT > 0 {
		headings = append(headings, "Guaranteed JCT", "Breaches")
	}
	for _, r := range results {
		row := []any{
			r.label(), r.AvgJCT, ratio(r.AvgJCT, first.AvgJCT), r.P99JCT, r.Makespan,
			percent(r.Utilisation), units.Count(r.SamplesPerSecond), units.Count(r.Throughput), r.Restarts,
		}
		if first.Deadlines > 0 {
			row = append(row, fmt.Sprintf("%d/%d", r.DeadlinesMet, r.Deadlines))
		}
		if first.GuaranteedJCT > 0 {
			row = append(row, r.GuaranteedJCT, r.Breaches)
		}
		rows = append(rows, row)
	}
	return headings, rows
}

// replayTable starts with what really happened, if that is known. Ratios are to the baseline, or else to the first row.
func (e *Experiment) replayTable(results []*Result, baseline *Result) (headings []string, rows [][]any) {
	both := results[0].Rigid != nil
	if e.Recorded != nil {
		recorded := &Result{Policy: "recorded", Figures: e.Recorded.Figures()}
		recorded.Rigid = &recorded.Figures
		results = append([]*Result{recorded}, results...)
	}
	baseline = cmp.Or(baseline, results[0])
	versus := "vs " + baseline.Policy
	headings = []string{"Policy", "Avg JCT", versus, "Avg wait"}
	if both {
		headings = []string{"Policy", "Rigid JCT", versus, "Elastic JCT", versus, "Rigid wait", "Elastic wait"}
	}
	for _, r := range results {
		row := []any{r.label(), r.AvgJCT, ratio(r.AvgJCT, baseline.AvgJCT), r.AvgWait}
		if both {
			row = []any{r.label(), r.Rigid.AvgJCT, ratio(r.Rigid.AvgJCT, baseline.Rigid.AvgJCT), r.AvgJCT, row[2], r.Rigid.AvgWait, r.AvgWait}
		}
		rows = append(rows, append(row, r.P99JCT, units.Count(r.GPUHours), r.Restarts))
	}
	return append(headings, "p99 JCT", "GPU-hours", "Restarts"), rows
}

// figuresTable has a column for each way in which the jobs ran.
func (e *Experiment) figuresTable(result *Result) (headings []string, rows [][]any) {
	headings, rows = []string{"Figure", "Simulated"}, e.figureRows(result, result.Figures)
	addColumn := func(heading string, f sim.Figures) {
		headings = append(headings, heading)
		for i, row := range e.figureRows(result, f) {
			rows[i] = append(rows[i], row[1])
		}
	}
	if result.Rigid != nil {
		headings[1] = "Elastic jobs"
		addColumn("Rigid jobs", *result.Rigid)
	}
	if e.Recorded != nil {
		addColumn("Recorded", e.Recorded.Figures())
	}
	return headings, rows
}

// figureRows labels those of the figures that apply to the result.
func (e *Experiment) figureRows(result *Result, f sim.Figures) (rows [][]any) {
	add := func(label string, value any) { rows = append(rows, []any{label, value}) }
	add("Average job completion time", f.AvgJCT)
	add("  of which waiting", f.AvgWait)
	add("  if each job had the cluster to itself", f.AvgAlone)
	add("99th-percentile completion time", f.P99JCT)
	add("99th-percentile slowdown", fmt.Sprintf("%.1f×", f.P99Slowdown))
	add("First arrival to last finish", f.Makespan)
	add("GPU-hours", units.Count(f.GPUHours))
	add("Utilisation", percent(f.Utilisation))
	if e.Trace == nil {
		add("Throughput, samples a second", units.Count(f.SamplesPerSecond))
	}
	add("Throughput, in jobs at their requested speed", units.Count(f.Throughput))
	add("Restarts", f.Restarts)
	if result.Deadlines > 0 {
		add("Deadlines met", fmt.Sprintf("%d of %d", f.DeadlinesMet, f.Deadlines))
	}
	if result.GuaranteedJCT > 0 {
		add("Guaranteed jobs' average completion time", f.GuaranteedJCT)
		add("Stints slower than guaranteed", f.Breaches)
	}
	if result.Failures > 0 {
		add("Node failures", f.Failures)
	}
	if result.AvgGap > 0 && e.Trace == nil {
		add("Decisions' mean distance from their bound", fmt.Sprintf("%.1f%%", 100*f.AvgGap))
	}
	return rows
}
