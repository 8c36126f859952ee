package cli

import (
	"cmp"
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/load"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/store"
	"github.com/motley-scheduler/motley/internal/units"
)

type runFlags struct {
	policyFlags
	state, cluster, policy, queues string
	fresh, resume, json            bool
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
	flags.StringVar(&f.state, "state", ".motley", "the folder for the database, logs and checkpoints")
	flags.StringVar(&f.cluster, "cluster", "", "use only these, such as 2xa100 or 4xcpu, or a cluster file (default all that is found)")
	flags.StringVar(&f.policy, "policy", policy.Default, strings.Join(policy.Names(), ", "))
	f.register(flags)
	flags.StringVar(&f.queues, "queues", "", "a CSV file of queue,gpus: each queue's quota")
	flags.BoolVar(&f.fresh, "fresh", false, "start the jobs again, keeping the files of earlier runs")
	flags.BoolVar(&f.resume, "resume", false, "continue from checkpoints even if a job's command has changed")
	flags.BoolVar(&f.json, "json", false, "print the summary as JSON")
	cmd.MarkFlagsMutuallyExclusive("fresh", "resume")
	return cmd
}

const superviseName = "supervise"

func superviseCommand() *cobra.Command {
	return &cobra.Command{
		Use:    superviseName,
		Short:  "Watch over one gang of workers; Motley starts this itself",
		Hidden: true,
		RunE:   func(cmd *cobra.Command, _ []string) error { return local.Supervise(cmd.InOrStdin()) },
	}
}

func (f *runFlags) run(cmd *cobra.Command, paths []string) error {
	settings, err := f.settings(cmd)
	chosen, unknown := policy.New(f.policy, settings)
	if err = cmp.Or(err, unknown); err != nil {
		return err
	}
	machine, err := f.machine(cmd.Context())
	if err != nil {
		return err
	}
	for _, note := range machine.Notes {
		say(cmd.ErrOrStderr(), "Note: %s.", note)
	}
	config := control.Config{Cluster: machine.Cluster, Quotas: sched.NewQuotas(machine.Cluster), Policy: chosen}
	if config.Profile, err = load.Profile(f.profile); err != nil {
		return err
	}
	if f.queues != "" {
		if config.Quotas, err = load.Quotas(f.queues, machine.Cluster); err != nil {
			return err
		}
	}
	submissions, err := admit(config, paths)
	if err != nil {
		return err
	}
	for _, s := range submissions {
		if s.Spec.Fork && !policy.All[slices.Index(policy.Names(), f.policy)].Forks {
			say(cmd.ErrOrStderr(), "Note: %s will have one copy, since only --policy hadare forks jobs.", s.Spec.Name)
		}
	}
	statuses, err := f.train(cmd, config, machine, submissions)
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

func (f *runFlags) machine(ctx context.Context) (*local.Machine, error) {
	if f.cluster == "" {
		return local.Discover(ctx)
	}
	c, err := load.Cluster(f.cluster)
	if err != nil {
		return nil, err
	}
	return local.Described(ctx, c)
}

// admit checks every job before anything is stored or started.
func admit(config control.Config, paths []string) ([]control.Submission, error) {
	specs := make([]*job.Spec, len(paths))
	for i, path := range paths {
		var err error
		if specs[i], err = load.Job(path); err != nil {
			return nil, err
		}
		if err := local.CheckRunnable(specs[i]); err != nil {
			return nil, err
		}
	}
	return config.Admit(specs...)
}

func (f *runFlags) train(cmd *cobra.Command, config control.Config, machine *local.Machine, submissions []control.Submission) ([]control.Status, error) {
	dir, err := filepath.Abs(f.state)
	self, selfErr := os.Executable()
	if err = cmp.Or(err, selfErr); err != nil {
		return nil, err
	}
	db, err := store.Open(dir)
	if err != nil {
		return nil, err
	}
	defer db.Close()

	interrupted, aborted, release := interruptions(cmd.Context())
	defer release()
	began := time.Now()
	clock := func() units.Seconds { return seconds(time.Since(began)) }
	say(cmd.ErrOrStderr(), "Running %s on %s under the %s policy.", units.Plural(len(submissions), "job"), machine.Cluster, f.policy)
	screen := newScreen(cmd.ErrOrStderr(), clock)
	defer screen.close()
	config.Store, config.Watcher, config.Clock = db, screen, clock
	config.Backend = local.New(filepath.Join(dir, jobsFolder), machine, []string{self, superviseName})
	loop := control.New(config)
	if err := loop.Recover(interrupted); errors.Is(err, context.Canceled) {
		return nil, exitStatus(exitInterrupted)
	} else if err != nil {
		return nil, err
	}
	if err := loop.Submit(f.reuse(), submissions...); err != nil {
		return nil, err
	}
	err = loop.Run(interrupted, aborted)
	return loop.Statuses(), err
}

const jobsFolder = "jobs"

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
