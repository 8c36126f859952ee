package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/load"
	"github.com/motley-scheduler/motley/internal/scenario"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/units"
)

type simulateFlags struct {
	policy, objective, lengths, schedule string
	json                                 bool
}

func simulateCommand() *cobra.Command {
	var f simulateFlags
	cmd := &cobra.Command{
		Use:     "simulate [SCENARIO]",
		Short:   "Replay a workload under a scheduling policy",
		Long:    "Replays a folder of cluster.csv, speeds.csv and jobs.csv, or without one a built-in example.",
		Example: "  motley simulate\n  motley simulate ./last-week --policy fifo --schedule fifo.csv",
		Args:    arguments(0, 1),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.policy, "policy", policy.Default, strings.Join(policy.Names(), ", "))
	flags.StringVar(&f.objective, "objective", "jct", "what the policy aims at: jct, the average job completion time")
	flags.StringVar(&f.lengths, "lengths", "known", "whether the policy is told how long jobs are: known or unknown")
	flags.StringVar(&f.schedule, "schedule", "", "write who held which GPUs when to this CSV file")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *simulateFlags) run(cmd *cobra.Command, args []string) error {
	chosen, err := policy.New(f.policy, sched.Settings{Objective: sched.Objective(f.objective)})
	if err = cmp.Or(err, oneOf("objective", f.objective, "jct", "makespan", "deadlines"), oneOf("lengths", f.lengths, "known", "unknown")); err != nil {
		return err
	}
	name, read := "the built-in example, with made-up jobs and speeds", scenario.Example
	if len(args) == 1 {
		name, read = args[0], func() (*scenario.Scenario, error) { return load.Scenario(args[0]) }
	}
	truth, err := read()
	if err != nil {
		return err
	}
	schedule, err := sim.Run(cmd.Context(), truth, chosen, sim.Options{HideLengths: f.lengths == "unknown"})
	if err != nil {
		return err
	}
	if f.schedule != "" {
		var csv bytes.Buffer
		if err := cmp.Or(schedule.WriteCSV(&csv), os.WriteFile(f.schedule, csv.Bytes(), 0o666)); err != nil {
			return fmt.Errorf("cannot write the schedule: %w; give --schedule a path in a folder that you can write to", err)
		}
	}
	out := cmd.OutOrStdout()
	if f.json {
		return printJSON(out, struct {
			Policy string `json:"policy"`
			sim.Figures
		}{f.policy, schedule.Figures()})
	}
	say(out, "Scenario  %s", name)
	say(out, "Workload  %s on %s", units.Plural(len(truth.Jobs), "job"), truth.Cluster)
	say(out, "Policy    %s, with job lengths %s\n", f.policy, f.lengths)
	printFigures(out, schedule.Figures())
	return nil
}

func printFigures(w io.Writer, f sim.Figures) {
	printTable(w, []string{"Figure", ">Simulated"}, [][]any{
		{"Average job completion time", f.AvgJCT},
		{"  if each job had the cluster to itself", f.AvgAlone},
		{"99th-percentile completion time", f.P99JCT},
		{"99th-percentile slowdown", fmt.Sprintf("%.1f×", f.P99Slowdown)},
		{"First arrival to last finish", f.Makespan},
		{"GPU-hours", units.Count(f.GPUHours)},
		{"Utilisation", fmt.Sprintf("%.0f%%", 100*f.Utilisation)},
		{"Restarts", f.Restarts},
	})
}
