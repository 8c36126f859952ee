package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/calibrate"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/load"
	"github.com/motley-scheduler/motley/internal/runs"
	"github.com/motley-scheduler/motley/internal/units"
)

func calibrateCommand() *cobra.Command {
	var out, clusterName string
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "calibrate RUNS.csv --out FILE",
		Short:   "Fit the cost model to your own measured runs",
		Long:    "Fits time and memory to measured runs, and writes a profile for --profile.\n\n" + runsHelp,
		Example: "  motley calibrate runs.csv --out profile.json\n  motley plan llama-3-8b --cluster 16xh100 --profile profile.json",
		Args:    arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if out == "" || sameFile(out, args[0]) {
				return errors.New("the profile needs a file of its own; give one, as in --out profile.json")
			}
			table, err := load.Runs(args[0], clusterName, nil)
			if err != nil {
				return err
			}
			if off := timesOff(table); off > wrongUnits {
				return input.Place{File: args[0]}.Refuse(fmt.Sprintf("the times are typically %.0f times off those predicted", off),
					"check that step_s is in seconds, for one optimiser step of global_batch sequences")
			}
			profile, time, memory := calibrate.Calibrate(nil, runs.Measured(table))
			if time.Runs+memory.Runs == 0 {
				return input.Place{File: args[0]}.Refuse("no run has a measurement", "fill in step_s, peak_mem_gib or status")
			}
			var text bytes.Buffer
			if err := errors.Join(printJSON(&text, profile), os.WriteFile(out, text.Bytes(), 0o644)); err != nil {
				return fmt.Errorf("%w; give --out a file that can be written", err)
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
	cmd.Flags().StringVar(&clusterName, "cluster", "", ownTypesHelp)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// wrongUnits is a factor too large to come from an unusual software stack.
const wrongUnits = 200

// timesOff returns the median factor between measured times and the default predictions.
func timesOff(table []runs.Run) float64 {
	misses := []float64{}
	for i := range table {
		if run := &table[i]; run.Step > 0 {
			misses = append(misses, math.Log(float64(run.Step/run.Predict(nil).Step)))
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
		say(w, "%s  not measured, so the defaults stay", what)
	case o.Changed && o.After == o.Before:
		say(w, "%s  fitted to %s, so that more are called right as fitting or not", what, count)
	case o.Changed:
		say(w, "%s  fitted to %s: the median error falls from %.1f%% to %.1f%%, on runs held out of the fit", what, count, 100*o.Before, 100*o.After)
	case o.Before == 0:
		say(w, "%s  the defaults stay: they agree with %s", what, count)
	case o.Runs < calibrate.FewestRuns:
		say(w, "%s  the defaults stay: they are %.1f%% off, but a fit takes %d runs that differ in their settings", what, 100*o.Before, calibrate.FewestRuns)
	default:
		say(w, "%s  the defaults stay: they are %.1f%% off, but a fit to %s is not surely better", what, 100*o.Before, count)
	}
}
