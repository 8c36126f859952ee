package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/load"
	"github.com/motley-scheduler/motley/internal/units"
)

const profileHelp = "a profile from motley profile or motley calibrate"

type profileFlags struct {
	out, from, cluster, python string
	json                       bool
}

func profileCommand() *cobra.Command {
	var f profileFlags
	cmd := &cobra.Command{
		Use:   "profile --out FILE",
		Short: "Measure this machine's arithmetic, memory and collectives",
		Long: "Starts a PyTorch worker on each GPU, or on each CPU core if there is none, and measures matrix products, attention,\n" +
			"memory bandwidth and collectives. Given the profile, other commands use these figures in place of the datasheet's.",
		Example: "  motley profile --out profile.json\n  motley run --profile profile.json job.yaml",
		Args:    arguments(0, 0),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&f.out, "out", "", "where to write the profile")
	flags.StringVar(&f.from, "profile", "", "add to this profile, such as another machine's")
	flags.StringVar(&f.cluster, "cluster", "", "measure only these, such as 2xa100 or 2xcpu (default all that is found)")
	flags.StringVar(&f.python, "python", "python3", "the Python that has PyTorch and the motley package")
	flags.BoolVar(&f.json, "json", false, "print the measurements as JSON")
	return cmd
}

func (f *profileFlags) run(cmd *cobra.Command, _ []string) error {
	out, err := openProfileFile(f.out)
	if err != nil {
		return err
	}
	defer out.abandon()
	profile, err := load.Profile(f.from)
	if err != nil {
		return err
	}
	machine, err := findMachine(cmd.Context(), f.cluster, profile)
	if err != nil {
		return err
	}
	say(cmd.ErrOrStderr(), "Measuring %s. Keep the machine idle meanwhile.", machine.Cluster)
	interrupted, _, release := interruptions(cmd.Context())
	defer release()
	measured, err := measureMachine(interrupted, machine, f.python)
	if err != nil {
		return err
	}
	profile = profile.Clone()
	for name, device := range measured {
		profile.Devices[name] = device
		delete(profile.Speeds, name) // which corrected other figures
	}
	if err := out.write(profile); err != nil {
		return err
	}
	if f.json {
		return printJSON(cmd.OutOrStdout(), map[string]any{"devices": measured})
	}
	for _, name := range slices.Sorted(maps.Keys(measured)) {
		printDevice(cmd.OutOrStdout(), name, measured[name])
	}
	say(cmd.OutOrStdout(), "Wrote %s. Give it to plan, simulate, run or calibrate with --profile.", f.out)
	return nil
}

func printDevice(w io.Writer, name string, d *cost.Device) {
	var rows [][]any
	add := func(what string, rate float64, unit, latency string) {
		if prefix := "G"; rate > 0 {
			if rate >= 1e12 {
				rate, prefix = rate/1e3, "T"
			}
			rows = append(rows, []any{what, fmt.Sprintf("%.3g %s%s/s", rate/1e9, prefix, unit), latency})
		}
	}
	add("matrix, 32 bits", d.FP32.Matrix, "FLOP", "")
	add("matrix, 16 bits", d.FP16.Matrix, "FLOP", "")
	add("attention, 32 bits", d.FP32.Attention, "FLOP", "")
	add("attention, 16 bits", d.FP16.Attention, "FLOP", "")
	add("memory", d.Bandwidth, "B", "")
	for kind, t := range d.Collectives {
		add(strings.ReplaceAll(cost.CollectiveNames[kind], "_", "-"), t.Bandwidth, "B", fmt.Sprintf("%.0f µs", t.Latency*1e6))
	}
	printTable(w, []string{fmt.Sprintf("%s, measured on %s", name, units.Plural(d.Workers, "worker")), ">Rate", ">Latency"}, rows)
	say(w, "")
}

// profileFile takes the place of the file at its path only once it is whole.
type profileFile struct {
	path  string
	draft *os.File
}

// openProfileFile finds out, before any long work, whether the profile can be written.
func openProfileFile(path string) (*profileFile, error) {
	if path == "" {
		return nil, errors.New("the profile needs a file of its own; give one, as in --out profile.json")
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		path = target
	}
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not an ordinary file; give --out one, such as profile.json", path)
	}
	draft, err := os.CreateTemp(filepath.Dir(path), ".motley-profile-")
	if err != nil {
		return nil, fmt.Errorf("cannot write %s: %w; give --out a file that can be written", path, errors.Unwrap(err))
	}
	return &profileFile{path, draft}, nil
}

func (f *profileFile) write(profile *cost.Profile) error {
	var text bytes.Buffer
	err := printJSON(&text, profile)
	if err == nil {
		_, err = text.WriteTo(f.draft)
	}
	if err = errors.Join(err, f.draft.Chmod(0o644), f.draft.Sync()); err == nil {
		err = os.Rename(f.draft.Name(), f.path)
	}
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", f.path, err)
	}
	return nil
}

// abandon removes the draft, unless it was written.
func (f *profileFile) abandon() {
	f.draft.Close()
	os.Remove(f.draft.Name())
}
