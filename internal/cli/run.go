package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/store"
	"github.com/motley-scheduler/motley/internal/units"
)

type runFlags struct {
	liveFlags
	site                ownSite
	fresh, resume, json bool
}

func runCommand() *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run JOB.yaml...",
		Short: "Schedule and train jobs on this machine",
		Long: "Shares this machine's GPUs, or its CPU cores if it has none, among the jobs, and exits when they end.\n" +
			"Ctrl-C checkpoints the jobs that can resume, and the same command continues them.\n\n" +
			"A job file needs only a command:\n\n" +
			"  command: python train.py\n  gpus: 1-4     # optional: a count, or a range for Motley to choose from",
		Example: "  motley run pretrain.yaml finetune.yaml\n  motley run --cluster 4xcpu job.yaml",
		Args:    arguments(1, math.MaxInt),
		RunE:    f.run,
	}
	flags := cmd.Flags()
	f.register(flags, ".motley")
	f.site.register(flags)
	flags.BoolVar(&f.fresh, "fresh", false, "start the jobs again, keeping the files of earlier runs")
	flags.BoolVar(&f.resume, "resume", false, "continue from checkpoints even if a job's command has changed")
	flags.BoolVar(&f.json, "json", false, "print the summary as JSON")
	cmd.MarkFlagsMutuallyExclusive("fresh", "resume")
	return cmd
}

const superviseName = "supervise"

func superviseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:    superviseName,
		Short:  "Watch over one gang of workers; Motley starts this itself",
		Hidden: true,
		RunE:   func(cmd *cobra.Command, _ []string) error { return local.Supervise(cmd.InOrStdin()) },
	}
	cmd.AddCommand(superviseSlurmCommand())
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, paths []string) error {
	config, state, err := f.configure(cmd)
	if err == nil {
		err = f.site.connect(cmd, state, &config, local.Service{})
	}
	if err != nil {
		return err
	}
	specs, err := admit(config, paths)
	if err != nil {
		return err
	}
	for _, spec := range specs {
		if spec.Fork && !policy.Forks(f.policy) {
			say(cmd.ErrOrStderr(), "Note: %s will have one copy, since only --policy hadare forks jobs.", spec.Name)
		}
	}
	statuses, err := f.train(cmd, config, state, specs)
	if err != nil {
		return err
	}
	if err := f.summarise(cmd.OutOrStdout(), statuses); err != nil {
		return err
	}
	switch {
	case slices.ContainsFunc(statuses, func(s control.Status) bool { return !s.State.Ended() }):
		return exitStatus(exitInterrupted)
	case slices.ContainsFunc(statuses, func(s control.Status) bool { return s.State == job.Failed }):
		return exitStatus(exitFailed)
	}
	return nil
}

// admit checks every job before anything is stored or started.
func admit(config control.Config, paths []string) ([]*job.Spec, error) {
	planner := control.NewPlanner(config.Backend.Inventory().Cluster, config.Queues, config.Profile)
	specs, named := make([]*job.Spec, len(paths)), map[string]*job.Spec{}
	for i, path := range paths {
		spec, err := load.Job(path)
		if err != nil {
			return nil, err
		}
		if first := named[spec.Name]; first != nil {
			return nil, spec.Places["name"].Refuse(
				fmt.Sprintf("the job in %s is also named %s", first.Places["name"].File, spec.Name), "give each job its own name")
		}
		if err := cmp.Or(config.Backend.Check(spec), planner.Admit(spec)); err != nil {
			return nil, err
		}
		specs[i], named[spec.Name] = spec, spec
	}
	return specs, nil
}

func (f *runFlags) train(cmd *cobra.Command, config control.Config, state string, specs []*job.Spec) (_ []control.Status, err error) {
	if config.Store, err = store.Open(state); err != nil {
		return nil, err
	}
	defer config.Store.Close()

	interrupted, aborted, release := interruptions(cmd.Context())
	defer release()
	began := time.Now()
	say(cmd.ErrOrStderr(), "Running %s on %s under the %s policy.", units.Plural(len(specs), "job"), config.Backend.Inventory().Cluster, f.policy)
	screen := newScreen(cmd.ErrOrStderr(), func() units.Seconds { return seconds(time.Since(began)) })
	defer screen.close()
	config.OnEvent, config.MostRefusals = screen.Event, 3
	loop, err := control.New(config)
	if err != nil {
		return nil, err
	}
	if err := loop.Recover(interrupted); errors.Is(err, context.Canceled) {
		return nil, exitStatus(exitInterrupted)
	} else if err != nil {
		return nil, err
	}
	for _, spec := range specs {
		if err := config.Store.Snapshots.Take(spec, func() error { return nil }); err != nil { // nothing prunes meanwhile
			return nil, err
		}
	}
	if err := errors.Join(loop.Submit(f.reuse(), specs...), config.Store.PruneSnapshots()); err != nil {
		return nil, err
	}
	err = loop.Run(interrupted, aborted, screen.Progress)
	return loop.Statuses(), err
}

func (f *runFlags) reuse() control.Reuse {
	switch {
	case f.fresh:
		return control.Never
	case f.resume:
		return control.Always
	}
	return control.IfUnchanged
}

// interruptions ends one context at the first signal, and the other at a second Ctrl-C.
func interruptions(parent context.Context) (first, second context.Context, release func()) {
	second, abort := context.WithCancel(parent)
	first, interrupt := context.WithCancel(second)
	signals := make(chan os.Signal, 2)
	// Catching SIGPIPE turns a closed pipe, as when Ctrl-C also ends a tee, into an ordinary stop.
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(signals, syscall.SIGHUP)
	}
	go func() {
		// Wrappers such as timeout pass on a signal that the process has already had.
		const echo = 500 * time.Millisecond
		var firstAt time.Time
		for sig := range signals {
			if firstAt.IsZero() {
				firstAt = time.Now()
				interrupt()
			} else if sig == os.Interrupt && time.Since(firstAt) > echo {
				abort()
			}
		}
	}()
	return first, second, func() {
		signal.Stop(signals)
		close(signals)
		abort()
	}
}
