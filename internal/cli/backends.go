package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/app"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/backend/slurm"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/server"
)

// backendFlags choose where motley serve runs jobs. To add a backend, give it flags here and a case in opener.
type backendFlags struct {
	cmd *cobra.Command
	machineFlags
	maxLogMiB  int
	slurm      slurm.Settings
	partitions string
}

func (f *backendFlags) Register(flags *pflag.FlagSet) {
	f.machineFlags.register(flags)
	flags.IntVar(&f.maxLogMiB, "max-log-mib", 64, "how much of each worker's latest output to keep")
	flags.IntVar(&f.slurm.Budget, "slurm-gpus", 0, "run jobs on Slurm, and hold or wait for at most this many GPUs")
	flags.StringVar(&f.slurm.Account, "slurm-account", "", "the Slurm account to charge")
	flags.StringVar(&f.partitions, "slurm-partition", "", "the Slurm partitions to use, with commas between (default Slurm's)")
	flags.StringVar(&f.slurm.QOS, "slurm-qos", "", "the Slurm QOS to ask for")
	flags.DurationVar(&f.slurm.TimeLimit, "slurm-time-limit", 4*time.Hour, "the time limit of each Slurm allocation")
}

func (f *backendFlags) Check() error {
	return cmp.Or(
		inRange(f.cmd, "max-log-mib", f.maxLogMiB, 1, 1<<20),
		inRange(f.cmd, "slurm-gpus", f.slurm.Budget, 1, cluster.MaxGPUs),
		inRange(f.cmd, "slurm-time-limit", f.slurm.TimeLimit, 2*time.Minute, 365*24*time.Hour))
}

func (f *backendFlags) Host(ctx context.Context, state string, config server.Config, serve app.ServeFunc) error {
	open, err := f.opener(config.Control.Profile)
	if err != nil {
		return err
	}
	return app.Standalone{Backend: open, Queues: f.queues}.Host(ctx, state, config, serve)
}

func (f *backendFlags) opener(profile *cost.Profile) (app.Opener, error) {
	logLimit := int64(f.maxLogMiB) << 20
	if f.slurm.Budget > 0 {
		if f.cmd.Flags().Changed("cluster") {
			return nil, errors.New("--cluster describes this machine, and Slurm lists its own nodes; choose among those with --slurm-partition")
		}
		f.slurm.Partitions = strings.FieldsFunc(cmp.Or(f.partitions, os.Getenv("SBATCH_PARTITION")), func(r rune) bool { return r == ',' || r == ' ' })
		f.slurm.Catalog = slices.Concat(cluster.Builtin(), profile.GPUs())
		f.slurm.Names = f.cluster.names
		f.slurm.LogLimit = logLimit
		return app.Slurm(f.slurm), f.slurm.Names.Check(f.slurm.Catalog)
	}
	for _, name := range []string{"slurm-account", "slurm-partition", "slurm-qos", "slurm-time-limit"} {
		if f.cmd.Flags().Changed(name) {
			return nil, fmt.Errorf("--%s needs a GPU budget; give the most GPUs to hold or wait for, as in --slurm-gpus 8", name)
		}
	}
	machine, err := f.cluster.machineForJobs(f.cmd, profile)
	return app.Local(machine, logLimit), err
}

func superviseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: app.SuperviseCommand, Short: "Watch over one gang of workers; Motley starts this itself", Hidden: true,
		RunE: func(cmd *cobra.Command, _ []string) error { return local.Supervise(cmd.InOrStdin()) },
	}
	cmd.AddCommand(&cobra.Command{
		Use: app.SlurmCommand, Short: "Work inside a Slurm allocation; Motley starts this itself", Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			self, err := app.SlurmAgent()
			if err != nil {
				return err
			}
			return slurm.Main(self, args)
		},
	})
	return cmd
}
