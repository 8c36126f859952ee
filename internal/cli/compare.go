package cli

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim/report"
	"github.com/motley-scheduler/motley/internal/units"
)

// Unless --policy names them, policies other than the default and the baseline are tried
// only on a trace of up to this many jobs, and are given this long for each replay.
const (
	baselinePolicy = "fifo"
	smallTrace     = 2000
	rivalsPatience = 10 * time.Second
)

type compareFlags struct {
	worldFlags
	policies, additions []string
	html                string
}

type comparisonJSON struct {
	Results []*resultJSON `json:"results"`
	groundsJSON
}

func compareCommand() *cobra.Command {
	var f compareFlags
	cmd := &cobra.Command{
		Use:   "compare [SCENARIO | TRACE]",
		Short: "Replay a workload under several policies, or on several clusters",
		Long:  "Replays a workload under each policy, and shows the results side by side.\n\n" + workloadHelp(),
		Example: "  motley compare sacct.txt --cluster slurm.conf --html report.html\n  motley compare --html report.html\n" +
			"  motley compare real-models --add 8xh100 --add 32xl40s",
		Args: arguments(0, 1),
		RunE: f.run,
	}
	flags := cmd.Flags()
	f.register(flags)
	flags.StringSliceVar(&f.policies, "policy", nil, "some of "+strings.Join(policy.Names(), ", ")+" (default all that are quick enough, or with --add only "+policy.Default+")")
	flags.StringArrayVar(&f.additions, "add", nil, "also try with these GPUs added, such as 8xh100; repeat it to weigh alternatives")
	flags.StringVar(&f.html, "html", "", "write a self-contained page of charts to this file")
	return cmd
}

func (f *compareFlags) run(cmd *cobra.Command, args []string) error {
	w, err := f.load(cmd, args, append([]string{""}, f.additions...))
	if err != nil {
		return err
	}
	trials, err := f.try(cmd, w)
	if err != nil {
		return err
	}
	results := resultsOf(trials)
	if slices.ContainsFunc(results, func(r *resultJSON) bool { return policy.Forks(r.Policy) }) {
		w.assumptions = append(w.assumptions, fmt.Sprintf(
			"hadare is not like for like: it averages forked copies of a job, each further one assumed %s as useful.", percent(f.options.Forking.Efficiency)))
	}
	c, out := comparison(w, trials, results), cmd.OutOrStdout()
	if f.json {
		err = printJSON(out, comparisonJSON{results, w.grounds()})
	} else {
		printAssumptions(out, c.Title, c.Assumptions)
		printTable(out, strings.Split(strings.Join(c.Headings, "\n>"), "\n"), c.Rows)
		printFindings(out, c.Findings)
	}
	if err = cmp.Or(err, writeOutput("html", f.html, c.WriteHTML)); err == nil && f.html != "" {
		say(cmd.ErrOrStderr(), "\nWrote %s, which has the charts. Open it in a browser.", f.html)
	}
	return err
}

// try returns the trials that have ended, and notes the policies that were left out.
func (f *compareFlags) try(cmd *cobra.Command, w *workload) ([]*trial, error) {
	policies := f.policies
	if len(policies) == 0 {
		policies = policy.Names()
		if len(f.additions) > 0 {
			policies = []string{policy.Default}
		}
	}
	trials, err := f.trials(w, policies)
	if err != nil {
		return nil, err
	}
	for _, t := range trials {
		if w.trace != nil && len(f.policies) == 0 && t.name != policy.Default && t.name != baselinePolicy {
			t.patience = rivalsPatience
		}
	}
	tried := slices.DeleteFunc(slices.Clone(trials), func(t *trial) bool { return t.patience > 0 && len(t.truth.Jobs) > smallTrace })
	if err := runTrials(cmd.Context(), tried, cmd.ErrOrStderr()); err != nil {
		return nil, err
	}
	slow := slices.DeleteFunc(slices.Clone(policies), func(name string) bool {
		return !slices.ContainsFunc(trials, func(t *trial) bool { return t.name == name && t.schedule == nil })
	})
	if len(slow) > 0 {
		w.assumptions = append(w.assumptions, "Left out, to save time on a trace of this size: "+strings.Join(slow, ", ")+". Name any with --policy to run it.")
	}
	return slices.DeleteFunc(trials, func(t *trial) bool { return slices.Contains(slow, t.name) }), nil
}

func comparison(w *workload, trials []*trial, results []*resultJSON) report.Comparison {
	c := report.Comparison{Title: "Scheduling " + filepath.Base(w.name)}
	var baseline *resultJSON
	if i := slices.IndexFunc(results, func(r *resultJSON) bool { return r.label() == baselinePolicy }); i >= 0 {
		baseline = results[i]
	}
	c.Findings = w.findings(results[0], baseline)
	legend := "JCT is job completion time, from submission to end."
	if w.trace != nil {
		c.Headings, c.Rows = replayTable(w, results, baseline)
	} else {
		c.Headings, c.Rows = scenarioTable(results)
		legend += " Throughput is in samples a second, and in jobs at their requested speed."
	}
	if results[0].Rigid != nil {
		legend += " JCTs and waits are averages, and the last three columns are for elastic jobs."
	}
	c.Assumptions = append(slices.Clone(w.assumptions), legend)
	for _, t := range trials {
		switch label := t.result().label(); {
		case t.name == trials[0].name && !t.rigid && results[0].Rigid != nil:
			c.Runs = append(c.Runs, report.Run{Label: label + ", elastic jobs", Schedule: t.schedule})
		case t.rigid == trials[0].rigid:
			c.Runs = append(c.Runs, report.Run{Label: label, Schedule: t.schedule})
		case t.name == trials[0].name:
			c.Runs = append(c.Runs, report.Run{Label: label + ", rigid jobs", Schedule: t.schedule})
		}
	}
	if w.recorded != nil {
		c.Runs = append(c.Runs, report.Run{Label: "recorded", Schedule: w.recorded})
	}
	return c
}

func ratio(a, b units.Seconds) string { return fmt.Sprintf("%.2f×", float64(a/b)) }

// scenarioTable has a column for deadlines and guarantees only if the workload has them.
func scenarioTable(results []*resultJSON) (headings []string, rows [][]any) {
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
func replayTable(w *workload, results []*resultJSON, baseline *resultJSON) (headings []string, rows [][]any) {
	both := results[0].Rigid != nil
	if w.recorded != nil {
		recorded := &resultJSON{Policy: "recorded", Figures: w.recorded.Figures()}
		recorded.Rigid, results = &recorded.Figures, slices.Insert(slices.Clone(results), 0, recorded)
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
