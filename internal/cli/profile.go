package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/app"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

const profileHelp = "a profile from motley profile or motley calibrate"

type profileFlags struct {
	out, from, cluster, python string
	output
}

type profileJSON struct {
	Devices map[string]*cost.Device `json:"devices"`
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
	f.attach(cmd)
	return cmd
}

func (f *profileFlags) run(cmd *cobra.Command, _ []string) error {
	profile, err := startProfile(f.from, f.out, f.cluster)
	if err != nil {
		return err
	}
	machine, err := (&clusterFlags{name: f.cluster}).machine(cmd, profile)
	if err != nil {
		return err
	}
	f.note("Measuring %s. Keep the machine idle meanwhile.", machine.Cluster)
	measured, err := app.Measure(cmd.Context(), machine, f.python)
	if err != nil {
		return err
	}
	profile = profile.Clone()
	for name, device := range measured {
		profile.Devices[name] = device
		delete(profile.Speeds, name) // which corrected other figures
	}
	if err := writeProfile(f.out, profile); err != nil {
		return err
	}
	return f.show(profileJSON{measured}, nil, func() {
		for _, name := range slices.Sorted(maps.Keys(measured)) {
			f.printDevice(name, measured[name])
		}
		f.say("Wrote %s. Give it to plan, simulate, run or calibrate with --profile.", f.out)
	})
}

func (o *output) printDevice(name string, d *cost.Device) {
	var rows [][]any
	add := func(what string, rate float64, unit, latency string) {
		if rate >= 1e12 {
			rows = append(rows, []any{what, fmt.Sprintf("%.3g T%s/s", rate/1e12, unit), latency})
		} else if rate > 0 {
			rows = append(rows, []any{what, fmt.Sprintf("%.3g G%s/s", rate/1e9, unit), latency})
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
	o.table([]string{fmt.Sprintf("%s, measured on %s", name, units.Plural(d.Workers, "worker")), ">Rate", ">Latency"}, rows)
	o.say("")
}

// startProfile reads the profile to add to, and finds out before any long work whether the result can be written.
func startProfile(from, out string, inputs ...string) (*cost.Profile, error) {
	if out == "" {
		return nil, errors.New("the profile needs a file of its own; give one, as in --out profile.json")
	}
	if err := checkOutput("out", out, inputs...); err != nil {
		return nil, err
	}
	if info, err := os.Stat(out); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not an ordinary file; give --out one, such as profile.json", out)
	}
	profile, err := load.Profile(from)
	return profile, cmp.Or(withDraft(out, func(*os.File, string) error { return nil }), err)
}

func writeProfile(path string, profile *cost.Profile) error {
	return replaceFile(path, 0o644, func(w io.Writer) error { return printJSON(w, profile) })
}
