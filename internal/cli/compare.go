package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/sync/errgroup"

	"github.com/motley-scheduler/motley/internal/report"
	"github.com/motley-scheduler/motley/internal/scenario"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/units"
)

type compareFlags struct {
	worldFlags
	policies, additions []string
	html                string
}

func compareCommand() *cobra.Command {
	var f compareFlags
	cmd := &cobra.Command{
		Use:     "compare [SCENARIO]",
		Short:   "Replay a workload under several policies, or on several clusters",
		Long:    "Replays a workload under each policy, and shows the results side by side.\n\n" + scenarioHelp(),
		Example: "  motley compare --html report.html\n  motley compare real-models --add 8xh100 --add 32xl40s",
		Args:    arguments(0, 1),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	f.register(flags)
	flags.StringSliceVar(&f.policies, "policy", nil, "some of "+strings.Join(policy.Names(), ", ")+" (default all, or with --add the first)")
	flags.StringArrayVar(&f.additions, "add", nil, "also try with these GPUs added, such as 8xh100; repeat it to weigh alternatives")
	flags.StringVar(&f.html, "html", "", "write a self-contained page of charts to this file")
	return cmd
}

// trial is one policy on one cluster.
type trial struct {
	resultJSON
	policy   sched.Policy
	truth    *scenario.Scenario
	schedule *sim.Schedule
}

func (t *trial) label() string {
	if t.Added != "" {
		return t.Policy + " + " + t.Added
	}
	return t.Policy
}

func (f *compareFlags) run(cmd *cobra.Command, args []string) error {
	trials, err := f.trials(cmd, scenarioName(args))
	if err != nil {
		return err
	}
	if err := runTrials(cmd.Context(), trials, f.options, cmd.ErrOrStderr()); err != nil {
		return err
	}
	c := report.Comparison{Title: "Scheduling " + scenarioName(args), Assumptions: f.assumptions(trials[0].truth)}
	c.Assumptions = append(c.Assumptions, "JCT is job completion time. Throughput is in samples a second, and in jobs at their requested speed.")
	if slices.ContainsFunc(policy.All, func(e policy.Entry) bool { return e.Forks && slices.Contains(f.policies, e.Name) }) {
		c.Assumptions = append(c.Assumptions, fmt.Sprintf(
			"hadare is not like for like: it averages forked copies of a job, each further one assumed %s as useful.", percent(f.options.Forking.Efficiency)))
	}
	c.Headings, c.Rows = comparisonTable(trials)
	results := make([]resultJSON, len(trials))
	for i, t := range trials {
		results[i], c.Runs = t.resultJSON, append(c.Runs, report.Run{Label: t.label(), Schedule: t.schedule})
	}
	out := cmd.OutOrStdout()
	if f.json {
		err = printJSON(out, map[string]any{"results": results})
	} else {
		say(out, "%s\n%s\n", c.Title, strings.Join(c.Assumptions, "\n"))
		printTable(out, strings.Split(strings.Join(c.Headings, "\n>"), "\n"), c.Rows)
	}
	return cmp.Or(err, writeOutput("html", f.html, c.WriteHTML))
}

func (f *compareFlags) trials(cmd *cobra.Command, name string) ([]*trial, error) {
	settings, err := f.check(cmd)
	if err != nil {
		return nil, err
	}
	if len(f.policies) == 0 {
		if f.policies = policy.Names(); len(f.additions) > 0 {
			f.policies = []string{policy.Default}
		}
	}
	var trials []*trial
	for _, added := range append([]string{""}, f.additions...) {
		truth, err := f.load(name, added)
		if err != nil {
			return nil, err
		}
		for _, name := range f.policies {
			t := &trial{resultJSON: resultJSON{Policy: name, Added: added}, truth: truth}
			if t.policy, err = policy.New(name, settings); err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(trials, func(other *trial) bool { return other.label() == t.label() }) {
				trials = append(trials, t)
			}
		}
	}
	return trials, nil
}

// runTrials uses every core. The bar counts finished jobs, and is drawn only on a terminal.
func runTrials(ctx context.Context, trials []*trial, options sim.Options, progress io.Writer) error {
	bars := mpb.New(mpb.WithOutput(progress), mpb.WithWidth(40))
	bar := bars.AddBar(int64(len(trials)*len(trials[0].truth.Jobs)), mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.Name("Simulating ")), mpb.AppendDecorators(decor.Percentage()))
	defer bars.Wait()
	defer bar.Abort(true)
	options.OnDecision = func(state *sched.State, _ *sched.Decision) {
		if len(state.Ended) > 0 {
			bar.IncrBy(len(state.Ended))
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, t := range trials {
		group.Go(func() (err error) {
			if t.schedule, err = sim.Run(ctx, t.truth, t.policy, options); err != nil {
				return fmt.Errorf("%s: %w", t.label(), err)
			}
			t.Figures = t.schedule.Figures()
			return nil
		})
	}
	return group.Wait()
}

// comparisonTable has a column for deadlines and guarantees only if the workload has them.
func comparisonTable(trials []*trial) (headings []string, rows [][]any) {
	first := trials[0]
	headings = []string{"Policy", "Avg JCT", "vs " + first.Policy, "p99 JCT", "Makespan", "Utilisation", "Samples/s", "Jobs' speed", "Restarts"}
	if first.Deadlines > 0 {
		headings = append(headings, "On time")
	}
	if first.GuaranteedJCT > 0 {
		headings = append(headings, "Guaranteed JCT", "Breaches")
	}
	for _, t := range trials {
		row := []any{
			t.label(), t.AvgJCT, fmt.Sprintf("%.2f×", float64(t.AvgJCT/first.AvgJCT)), t.P99JCT, t.Makespan,
			percent(t.Utilisation), units.Count(t.SamplesPerSecond), units.Count(t.Throughput), t.Restarts,
		}
		if first.Deadlines > 0 {
			row = append(row, fmt.Sprintf("%d/%d", t.DeadlinesMet, t.Deadlines))
		}
		if first.GuaranteedJCT > 0 {
			row = append(row, t.GuaranteedJCT, t.Breaches)
		}
		rows = append(rows, row)
	}
	return headings, rows
}
