package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/estimate/runs"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

type calibrateFlags struct {
	out, from string
	cluster   clusterFlags
	json      bool
}

type calibrationJSON struct {
	Time   *calibrate.Outcome `json:"time,omitempty"`
	Memory *calibrate.Outcome `json:"memory,omitempty"`
	Links  []benchmarkJSON    `json:"links,omitempty"`
}

func calibrateCommand() *cobra.Command {
	var f calibrateFlags
	cmd := &cobra.Command{
		Use:   "calibrate RUNS.csv --out FILE",
		Short: "Fit the cost model to your own measured runs, or to nccl-tests",
		Long:  "Fits time and memory to measured runs, or links to the output of nccl-tests, and writes a profile for --profile.\n\n" + runsHelp,
		Example: "  motley calibrate runs.csv --out profile.json\n" +
			"  motley calibrate all_reduce.txt --profile profile.json --out profile.json\n" +
			"  motley plan llama-3-8b --cluster 16xh100 --profile profile.json",
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.OutOrStdout(), args[0]) },
	}
	cmd.Flags().StringVar(&f.out, "out", "", "where to write the profile")
	cmd.Flags().StringVar(&f.from, "profile", "", "start from this profile, such as one from motley profile")
	f.cluster.register(cmd.Flags(), "", ownTypesHelp+"; or what nccl-tests ran on, if it lists no devices")
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *calibrateFlags) run(w io.Writer, path string) error {
	if err := cmp.Or(checkOutput("out", f.out, path, f.cluster.name), checkProfilePath(f.out)); err != nil {
		return err
	}
	start, err := load.Profile(f.from)
	if err != nil {
		return err
	}
	measured, c, err := f.cluster.loadMeasured(path, start)
	switch {
	case err != nil:
		return err
	case measured.Benchmarks != nil:
		return f.fitLinks(w, path, measured.Benchmarks, c, start.Clone())
	}
	return f.fitRuns(w, path, measured.Runs, start)
}

func (f *calibrateFlags) fitRuns(w io.Writer, path string, table []runs.Run, start *cost.Profile) error {
	if off := timesOff(table, start); off > wrongUnits {
		return input.Place{File: path}.Refuse(fmt.Sprintf("the times are typically %.0f times off those predicted", off),
			"check that step_s is in seconds, for one optimiser step of global_batch sequences")
	}
	profile, time, memory := calibrate.Calibrate(start, runs.Measured(table))
	if time.Runs+memory.Runs == 0 {
		return input.Place{File: path}.Refuse("no run has a measurement", "fill in step_s, peak_mem_gib or status")
	}
	if err := writeProfile(f.out, profile); err != nil {
		return err
	}
	if f.json {
		return printJSON(w, calibrationJSON{Time: &time, Memory: &memory})
	}
	printOutcome(w, "Time  ", time)
	printOutcome(w, "Memory", memory)
	say(w, "Wrote %s. Four runs in five should take %.2f to %.2f times their prediction.", f.out, profile.Time.Low, profile.Time.High)
	return nil
}

func (f *calibrateFlags) fitLinks(w io.Writer, path string, benchmarks []importer.Benchmark, c *cluster.Cluster, profile *cost.Profile) error {
	fitted, err := calibrate.FitBenchmarks(path, benchmarks, c, f.cluster.names, profile)
	if err != nil {
		return err
	}
	if err := writeProfile(f.out, profile); err != nil {
		return err
	}
	used := describeBenchmarks(fitted)
	if f.json {
		return printJSON(w, calibrationJSON{Links: used})
	}
	printLinks(w, used, profile)
	say(w, "Wrote %s. With --profile, these take the place of the datasheet's and the cluster's rates.", f.out)
	return nil
}

// wrongUnits is a factor too large to come from an unusual software stack.
const wrongUnits = 200

// timesOff returns the median factor between measured times and their predictions.
func timesOff(table []runs.Run, profile *cost.Profile) float64 {
	misses := []float64{}
	for i := range table {
		if run := &table[i]; run.Step > 0 {
			misses = append(misses, math.Log(float64(run.Step/run.Predict(profile).Step)))
		}
	}
	return math.Exp(calibrate.MedianSize(misses))
}

func printOutcome(w io.Writer, what string, o calibrate.Outcome) {
	count := units.Plural(o.Runs, "run")
	switch {
	case o.Runs == 0:
		say(w, "%s  not measured, so it stays as it was", what)
	case o.Changed && o.After == o.Before:
		say(w, "%s  fitted to %s, so that more are called right as fitting or not", what, count)
	case o.Changed:
		say(w, "%s  fitted to %s: the median error falls from %.1f%% to %.1f%%, on runs held out of the fit", what, count, 100*o.Before, 100*o.After)
	case o.Before == 0 && o.Miscalled > 0:
		say(w, "%s  stays as it was", what)
	case o.Before == 0:
		say(w, "%s  stays as it was: it agrees with %s", what, count)
	case o.Runs < calibrate.FewestRuns:
		say(w, "%s  stays as it was: it is %.1f%% off, but a fit takes %d runs that differ in their settings", what, 100*o.Before, calibrate.FewestRuns)
	default:
		say(w, "%s  stays as it was: it is %.1f%% off, but a fit to %s is not surely better", what, 100*o.Before, count)
	}
	if o.Miscalled > 0 {
		say(w, "        it is still wrong about whether %s fit; motley estimate shows which", units.Plural(o.Miscalled, "run"))
	}
}
