package cli

import (
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// clusterFlags are --cluster and --gpu-name, which go together.
type clusterFlags struct {
	name  string
	names cluster.Names
}

func (f *clusterFlags) register(flags *pflag.FlagSet, fallback, usage string) {
	flags.StringVar(&f.name, "cluster", fallback, usage)
	f.registerNames(flags)
}

func (f *clusterFlags) registerNames(flags *pflag.FlagSet) {
	flags.Var(&f.names, "gpu-name", "say which GPU a name of your site's means, as in titan=rtx-3090")
}

// usable returns the usable GPUs. A type that the catalog and the profile do not know has a name but no figures.
func (f *clusterFlags) usable(profile *cost.Profile) (*cluster.Cluster, error) {
	inv, err := load.Inventory(f.name, f.names, profile.GPUs()...)
	if err != nil {
		return nil, err
	}
	return inv.Usable(f.name)
}

// load is usable, and notes on standard error what was left out or assumed.
func (f *clusterFlags) load(cmd *cobra.Command, profile *cost.Profile) (*cluster.Cluster, error) {
	c, err := f.usable(profile)
	if err != nil {
		return nil, err
	}
	printNotes(cmd, c.Notes...)
	return c, nil
}

// loadKnown is load for commands that predict speeds, which leave out the types that have no figures.
func (f *clusterFlags) loadKnown(cmd *cobra.Command, profile *cost.Profile) (*cluster.Cluster, error) {
	c, err := f.load(cmd, profile)
	if err != nil {
		return nil, err
	}
	known := c.WithFigures()
	if len(known.Nodes) == 0 {
		name := c.Types[0].Name
		return nil, input.Place{File: f.name}.Refuse("none of its GPUs is in the catalog, so no speed can be predicted",
			fmt.Sprintf("say what they are, as in %s (%s)", importer.Mapping(name, "TYPE"), cluster.Builtin().Suggest(name)))
	}
	if unknown := c.GPUs() - known.GPUs(); unknown > 0 {
		say(cmd.ErrOrStderr(), "Note: Using only the %s that the catalog knows, and not the other %d.", units.Plural(known.GPUs(), "GPU"), unknown)
	}
	return known, nil
}

// machine returns the devices that the cluster picks, or all, with the profile's figures for those that the catalog lacks.
func (f *clusterFlags) machine(cmd *cobra.Command, profile *cost.Profile) (machine *local.Machine, err error) {
	var c *cluster.Cluster
	if f.name == "" {
		machine, err = local.Discover(cmd.Context())
	} else if c, err = f.load(cmd, profile); err == nil {
		machine, err = local.Described(cmd.Context(), c)
	}
	if err != nil {
		return nil, err
	}
	profile.Describe(machine.Cluster)
	printNotes(cmd, machine.Notes...)
	return machine, nil
}

// loadMeasured reads a file of measurements, whose GPU types may be the cluster's.
func (f *clusterFlags) loadMeasured(path string, profile *cost.Profile) (load.Measurements, *cluster.Cluster, error) {
	if f.name == "" {
		measured, err := load.Measured(path, f.names, profile)
		return measured, nil, err
	}
	inv, err := load.Inventory(f.name, f.names, profile.GPUs()...)
	if err != nil {
		return load.Measurements{}, nil, err
	}
	c := inv.Cluster.WithFigures()
	measured, err := load.Measured(path, f.names, profile, c.Types...)
	return measured, c, err
}
