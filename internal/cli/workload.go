package cli

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/units"
)

// workload is a scenario or a trace, ready to replay.
type workload struct {
	name        string
	worlds      []world
	assumptions []string
	trace       *traceJSON    // nil for a scenario
	recorded    *sim.Schedule // what really happened, if a trace says
}

// world is the workload on one cluster, with one kind of jobs.
type world struct {
	added string
	rigid bool
	truth *scenario.Scenario
}

func workloadHelp() string {
	return "TRACE is a log of real jobs: the output of sacct --parsable2, a table of submit times, GPUs and durations,\n" +
		"or a Philly, Helios, Acme, Alibaba or Gavel trace. It may be gzipped.\n" +
		"SCENARIO is a folder of cluster.csv, speeds.csv and jobs.csv, or an example: " +
		strings.Join(scenario.ExampleNames(), ", ") + ".\nThe default is " + scenario.DefaultExample + "."
}

// load checks the flags, and reads the workload with each of these additions to its cluster. "" adds nothing.
func (f *worldFlags) load(cmd *cobra.Command, args, additions []string) (*workload, error) {
	w := &workload{name: append(args, scenario.DefaultExample)[0]}
	isTrace := load.IsTrace(w.name)
	if err := f.check(cmd, isTrace); err != nil {
		return nil, err
	}
	inputs := []string{w.name, f.cluster.name, f.profile}
	for _, name := range scenario.Files {
		inputs = append(inputs, filepath.Join(w.name, name))
	}
	for _, name := range []string{"html", "schedule", "decisions", "skipped"} {
		path, _ := cmd.Flags().GetString(name) // "" if the command has no such flag
		if err := checkOutput(name, path, inputs...); err != nil {
			return nil, err
		}
	}
	changes, err := f.changes(cmd, additions, isTrace)
	if err != nil {
		return nil, err
	}
	if isTrace {
		return w, f.loadTrace(w, changes, additions)
	}
	for i, added := range additions {
		truth, err := load.Scenario(w.name, changes[i])
		if err != nil {
			return nil, err
		}
		w.worlds = append(w.worlds, world{added: added, truth: truth})
	}
	s, speeds := w.worlds[0].truth, "from the scenario's table"
	if s.Predicted {
		speeds = "predicted by the planner where a job names a real model"
	}
	w.assumptions = []string{fmt.Sprintf("Simulated: %s on %s, with speeds %s.", units.Plural(len(s.Jobs), "job"), s.Cluster, speeds)}
	w.assumptions = append(w.assumptions, f.describeBeliefs("true speeds")...)
	return w, nil
}

func (f *worldFlags) changes(cmd *cobra.Command, additions []string, isTrace bool) ([]scenario.Changes, error) {
	base := scenario.Changes{Planner: plan.OptionSet{
		Offload: !slices.Contains(f.without, "offload"), Mixed: !slices.Contains(f.without, "mixed"), Cache: &f.menus,
	}}
	var err error
	base.Planner.Profile, err = load.Profile(f.profile)
	switch {
	case err != nil || f.cluster.name == "":
	case isTrace: // whose assumptions have the cluster's notes
		base.Cluster, err = f.cluster.usable(base.Planner.Profile)
	default:
		base.Cluster, err = f.cluster.load(cmd, base.Planner.Profile)
	}
	all := slices.Repeat([]scenario.Changes{base}, len(additions))
	for i, added := range additions {
		if more := (clusterFlags{name: added, names: f.cluster.names}); added != "" && err == nil {
			all[i].Add, err = more.load(cmd, base.Planner.Profile)
		}
	}
	return all, err
}

// describeBeliefs says what policies are told, and what goes wrong.
func (f *worldFlags) describeBeliefs(told string) []string {
	if f.options.SpeedError > 1 {
		told = fmt.Sprintf("speeds off by a typical factor of %g until seen", f.options.SpeedError)
	}
	switch {
	case f.options.HideLengths:
		told += ", and no job lengths"
	case f.options.LengthError > 1:
		told += fmt.Sprintf(", and job lengths off by a typical factor of %g", f.options.LengthError)
	default:
		told += ", and true job lengths"
	}
	lines := []string{fmt.Sprintf("Policies are told %s. Those that take an objective aim at %s.", told, f.objective)}
	if f.mtbf > 0 {
		lines = append(lines, fmt.Sprintf("Each node fails once in %s on average, for %s.", f.options.MTBF, f.options.Repair))
	}
	return lines
}
