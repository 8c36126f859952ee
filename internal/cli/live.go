package cli

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
)

const jobsFolder = "jobs"

// liveFlags set up the live loop, for run and serve.
type liveFlags struct {
	policyFlags
	state, policy string
}

func (f *liveFlags) register(flags *pflag.FlagSet, state string) {
	flags.StringVar(&f.state, "state", state, "the folder for the database, logs and checkpoints")
	flags.StringVar(&f.policy, "policy", policy.Default, strings.Join(policy.Names(), ", "))
	f.policyFlags.register(flags)
}

func (f *liveFlags) newPolicy(cmd *cobra.Command) (func() sched.Policy, error) {
	settings, err := f.settings(cmd)
	_, unknown := policy.New(f.policy, settings)
	return func() sched.Policy {
		fresh, _ := policy.New(f.policy, settings) // the name is known
		return fresh
	}, cmp.Or(err, unknown)
}

// configure returns the loop's configuration, less what a site gives it, and the state folder's absolute path.
func (f *liveFlags) configure(cmd *cobra.Command) (config control.Config, state string, err error) {
	config.Clock = backend.Now
	if config.NewPolicy, err = f.newPolicy(cmd); err != nil {
		return config, "", err
	}
	if config.Profile, err = load.Profile(f.profile); err != nil {
		return config, "", err
	}
	state, err = filepath.Abs(f.state)
	return config, state, err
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
	for _, gpu := range machine.Cluster.Types {
		if !gpu.HasFigures() {
			machine.Notes = append(machine.Notes,
				gpu.Name+" is not in the catalog, so its speed is guessed and memory is not checked; "+measureHint)
		}
	}
	return machine, nil
}
