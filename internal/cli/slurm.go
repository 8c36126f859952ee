package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/backend/slurm"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/server"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// slurmFlags have a server run its jobs on Slurm. Giving a budget turns that on.
type slurmFlags struct {
	slurm.Settings
	partitions string
}

func (f *slurmFlags) register(flags *pflag.FlagSet) {
	flags.IntVar(&f.Budget, "slurm-gpus", 0, "run jobs on Slurm, and hold or wait for at most this many GPUs")
	flags.StringVar(&f.Account, "slurm-account", "", "the Slurm account to charge")
	flags.StringVar(&f.partitions, "slurm-partition", "", "the Slurm partitions to use, with commas between (default Slurm's)")
	flags.StringVar(&f.QOS, "slurm-qos", "", "the Slurm QOS to ask for")
	flags.DurationVar(&f.TimeLimit, "slurm-time-limit", 4*time.Hour, "the time limit of each Slurm allocation")
}

func (f *slurmFlags) check(cmd *cobra.Command) error {
	return cmp.Or(inRange(cmd, "slurm-gpus", f.Budget, 1, cluster.MaxGPUs), inRange(cmd, "slurm-time-limit", f.TimeLimit, 2*time.Minute, 365*24*time.Hour))
}

// checkTogether is for when all settings have been read.
func (f *slurmFlags) checkTogether(cmd *cobra.Command) error {
	flags := cmd.Flags()
	if f.Budget > 0 && flags.Changed("cluster") {
		return errors.New("--cluster describes this machine, and Slurm lists its own nodes; choose among those with --slurm-partition")
	}
	for _, name := range []string{"slurm-account", "slurm-partition", "slurm-qos", "slurm-time-limit"} {
		if f.Budget == 0 && flags.Changed(name) {
			return fmt.Errorf("--%s needs a GPU budget; give the most GPUs to hold or wait for, as in --slurm-gpus 8", name)
		}
	}
	return nil
}

// openSlurm writes to the state folder, so the store must be open.
func (s *ownSite) openSlurm(ctx context.Context, state string, config server.Config) (*slurm.Backend, error) {
	settings := s.slurm.Settings
	settings.Partitions = strings.FieldsFunc(cmp.Or(s.slurm.partitions, os.Getenv("SBATCH_PARTITION")), func(r rune) bool { return r == ',' || r == ' ' })
	settings.Catalog, settings.Names, settings.LogLimit = slices.Concat(cluster.Builtin(), config.Control.Profile.GPUs()), s.cluster.names, s.logLimit()
	self, err := insideSlurm()
	if err = cmp.Or(err, settings.Names.Check(settings.Catalog)); err != nil {
		return nil, err
	}
	return slurm.Open(ctx, slurm.Config{
		Settings: settings, Jobs: filepath.Join(state, jobsFolder), Allocations: filepath.Join(state, slurmName), Self: self, Logger: config.Log,
	})
}

const slurmName = "slurm"

// checkNotOnSlurm keeps jobs that are meant for Slurm, and may be running there, from starting on a login node.
func checkNotOnSlurm(state string) error {
	if slurm.HasUsed(filepath.Join(state, slurmName)) {
		return fmt.Errorf("%s is the state folder of a server on Slurm; start motley serve with --slurm-gpus, or choose another folder with --state", state)
	}
	return nil
}

func hostName() string {
	name, _ := os.Hostname() // without one, machines are not told apart
	return name
}

func isElsewhere(endpoint api.Endpoint) bool {
	return endpoint.Host != "" && endpoint.Host != hostName()
}

// checkNotElsewhere keeps two login nodes from one database. Some shared file systems keep locks for each machine apart.
func checkNotElsewhere(state string) error {
	var endpoint api.Endpoint
	path := filepath.Join(state, api.EndpointFile)
	if text, err := os.ReadFile(path); err == nil && json.Unmarshal(text, &endpoint) == nil && isElsewhere(endpoint) {
		return fmt.Errorf("a server on %s is using the state folder %s; stop it or, if it no longer runs, remove %s", endpoint.Host, state, path)
	}
	return nil
}

// insideSlurm returns the command that Slurm's jobs run.
func insideSlurm() ([]string, error) {
	self, err := os.Executable()
	return []string{self, superviseName, slurmName}, err
}

func superviseSlurmCommand() *cobra.Command {
	return &cobra.Command{
		Use: slurmName, Short: "Work inside a Slurm allocation; Motley starts this itself", Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error {
			self, err := insideSlurm()
			if err != nil {
				return err
			}
			return slurm.Main(self, args)
		},
	}
}
