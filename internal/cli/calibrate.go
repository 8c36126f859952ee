package cli

import (
	"fmt"
	"io"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/calibrate"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/load"
	"github.com/motley-scheduler/motley/internal/runs"
	"github.com/motley-scheduler/motley/internal/units"
)

func calibrateCommand() *cobra.Command {
	var out, from, clusterName string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "calibrate RUNS.csv --out FILE",
		Short:   "Fit the cost model to your own measured runs",
		Long:    "Fits time and memory to measured runs, and writes a profile for --profile.\n\n" + runsHelp,
		Example: "  motley calibrate runs.csv --out profile.json\n  motley plan llama-3-8b --cluster 16xh100 --profile profile.json",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if sameFile(out, args[0]) {
				out = ""
			}
			if err := checkProfilePath(out); err != nil {
				return err
			}
			start, err := load.Profile(from)
			if err != nil {
				return err
			}
			table, err := load.Runs(args[0], clusterName, start)
			if err != nil {
				return err
			}
			if off := timesOff(table, start); off > wrongUnits {
				return input.Place{File: args[0]}.Refuse(fmt.Sprintf("the times are typically %.0f times off those predicted", off),
					"check that step_s is in seconds, for one optimiser step of global_batch sequences")
			}
			profile, time, memory := calibrate.Calibrate(start, runs.Measured(table))
			if time.Runs+memory.Runs == 0 {
				return input.Place{File: args[0]}.Refuse("no run has a measurement", "fill in step_s, peak_mem_gib or status")
			}
			if err := writeProfile(out, profile); err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), map[string]calibrate.Outcome{"time": time, "memory": memory})
			}
			printOutcome(cmd.OutOrStdout(), "Time  ", time)
			printOutcome(cmd.OutOrStdout(), "Memory", memory)
			say(cmd.OutOrStdout(), "Wrote %s. Four runs in five should take %.2f to %.2f times their prediction.", out, profile.Time.Low, profile.Time.High)
			return nil
		},
	}
	cmd.Flags().StringVar(&out, "out", "", "where to write the profile")
	cmd.Flags().StringVar(&from, "profile", "", "start from this profile, such as one from motley profile")
	cmd.Flags().StringVar(&clusterName, "cluster", "", ownTypesHelp)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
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

func sameFile(a, b string) bool {
	first, errA := os.Stat(a)
	second, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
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
