package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/server"
	"github.com/motley-scheduler/motley/internal/store"
)

// Site is where a server's jobs run.
type Site interface {
	// Register adds the site's own flags, and Check looks at each of them by itself.
	Register(*pflag.FlagSet)
	Check(*cobra.Command) error
	// Host gives config.Control its Backend, Queues and Store, whose folder is state, and then calls serve.
	Host(ctx context.Context, cmd *cobra.Command, state string, config server.Config, serve func(context.Context, server.Config) error) error
}

// ownSite is where the motley program itself runs jobs.
type ownSite struct {
	cluster   clusterFlags
	queues    string
	maxLogMiB int
	slurm     slurmFlags
}

func (s *ownSite) register(flags *pflag.FlagSet) {
	s.cluster.register(flags, "", "use only these, such as 2xa100 or 4xcpu, or a cluster file (default all that is found)")
	flags.StringVar(&s.queues, "queues", "", "a CSV file of queue,gpus: each queue's quota")
}

func (s *ownSite) Register(flags *pflag.FlagSet) {
	s.register(flags)
	flags.IntVar(&s.maxLogMiB, "max-log-mib", 64, "how much of each worker's latest output to keep")
	s.slurm.register(flags)
}

func (s *ownSite) logLimit() int64 { return int64(s.maxLogMiB) << 20 }

func (s *ownSite) Check(cmd *cobra.Command) error {
	return cmp.Or(inRange(cmd, "max-log-mib", s.maxLogMiB, 1, 1<<20), s.slurm.check(cmd))
}

func (s *ownSite) Host(ctx context.Context, cmd *cobra.Command, state string, config server.Config, serve func(context.Context, server.Config) error) (err error) {
	onSlurm := s.slurm.Budget > 0
	if err = cmp.Or(s.slurm.checkTogether(cmd), checkNotElsewhere(state)); err == nil && !onSlurm {
		err = s.connect(cmd, state, &config.Control, local.Service{Outlive: true, LogLimit: s.logLimit()})
	}
	if err != nil {
		return err
	}
	if config.Control.Store, err = store.Open(state); err != nil {
		return err
	}
	defer config.Control.Store.Close()
	if onSlurm {
		lender, err := s.openSlurm(ctx, state, config)
		if err != nil {
			return err
		}
		defer lender.Close()
		if err := s.use(lender, &config.Control); err != nil {
			return err
		}
	}
	return serve(ctx, config)
}

// connect gives the configuration its backend and queues, and writes nothing.
func (s *ownSite) connect(cmd *cobra.Command, state string, config *control.Config, service local.Service) error {
	if err := checkNotOnSlurm(state); err != nil {
		return err
	}
	machine, err := s.cluster.machine(cmd, config.Profile)
	self, selfErr := os.Executable()
	if err = cmp.Or(err, selfErr); err != nil {
		return err
	}
	for _, note := range machine.Notes {
		say(cmd.ErrOrStderr(), "Note: %s.", note)
	}
	return s.use(local.New(filepath.Join(state, jobsFolder), machine, []string{self, superviseName}, service), config)
}

func (s *ownSite) use(b backend.Backend, config *control.Config) error {
	config.Backend = b
	if s.queues == "" {
		return nil
	}
	quotas, err := load.Quotas(s.queues, b.Inventory().Cluster)
	config.Queues = quotas.Queues
	return err
}
