package cli

import (
	"cmp"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/units"
)

type simulateFlags struct {
	worldFlags
	policy, add, schedule, decisions string
}

func simulateCommand() *cobra.Command {
	var f simulateFlags
	cmd := &cobra.Command{
		Use:     "simulate [SCENARIO]",
		Short:   "Replay a workload under a scheduling policy",
		Long:    "Replays a workload under one policy.\n\n" + scenarioHelp(),
		Example: "  motley simulate\n  motley simulate ./last-week --policy fifo --schedule fifo.csv",
		Args:    arguments(0, 1),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	f.register(flags)
	flags.StringVar(&f.policy, "policy", policy.Default, strings.Join(policy.Names(), ", "))
	flags.StringVar(&f.add, "add", "", "add these GPUs to the cluster, such as 8xh100")
	flags.StringVar(&f.schedule, "schedule", "", "write who held which GPUs when to this CSV file")
	flags.StringVar(&f.decisions, "decisions", "", "write each change, with its reasons and prices, to this file of JSON lines")
	return cmd
}

func (f *simulateFlags) run(cmd *cobra.Command, args []string) error {
	settings, err := f.check(cmd)
	chosen, unknown := policy.New(f.policy, settings)
	if err = cmp.Or(err, unknown); err != nil {
		return err
	}
	truth, err := f.load(scenarioName(args), f.add)
	if err != nil {
		return err
	}
	var journal sim.Journal
	if f.decisions != "" {
		f.options.OnDecision = journal.Record
	}
	schedule, err := sim.Run(cmd.Context(), truth, chosen, f.options)
	if err != nil {
		return err
	}
	if err := cmp.Or(writeOutput("schedule", f.schedule, schedule.WriteCSV), writeOutput("decisions", f.decisions, journal.WriteJSONLines)); err != nil {
		return err
	}
	out, figures := cmd.OutOrStdout(), schedule.Figures()
	if f.json {
		return printJSON(out, resultJSON{Policy: f.policy, Added: f.add, Figures: figures})
	}
	say(out, "%s under %s\n%s\n", scenarioName(args), f.policy, strings.Join(f.assumptions(truth), "\n"))
	printFigures(out, figures)
	return nil
}

type resultJSON struct {
	Policy string `json:"policy"`
	Added  string `json:"added,omitempty"`
	sim.Figures
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func printFigures(w io.Writer, f sim.Figures) {
	rows := [][]any{
		{"Average job completion time", f.AvgJCT},
		{"  if each job had the cluster to itself", f.AvgAlone},
		{"99th-percentile completion time", f.P99JCT},
		{"99th-percentile slowdown", fmt.Sprintf("%.1f×", f.P99Slowdown)},
		{"First arrival to last finish", f.Makespan},
		{"GPU-hours", units.Count(f.GPUHours)},
		{"Utilisation", percent(f.Utilisation)},
		{"Throughput, samples a second", units.Count(f.SamplesPerSecond)},
		{"Throughput, in jobs at their requested speed", units.Count(f.Throughput)},
		{"Restarts", f.Restarts},
	}
	if f.Deadlines > 0 {
		rows = append(rows, []any{"Deadlines met", fmt.Sprintf("%d of %d", f.DeadlinesMet, f.Deadlines)})
	}
	if f.GuaranteedJCT > 0 {
		rows = append(rows, []any{"Guaranteed jobs' average completion time", f.GuaranteedJCT}, []any{"Stints slower than guaranteed", f.Breaches})
	}
	if f.Failures > 0 {
		rows = append(rows, []any{"Node failures", f.Failures})
	}
	if f.AvgGap > 0 {
		rows = append(rows, []any{"Decisions' mean distance from their bound", fmt.Sprintf("%.1f%%", 100*f.AvgGap)})
	}
	printTable(w, []string{"Figure", ">Simulated"}, rows)
}
