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
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/app"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/units"
)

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

func (f *liveFlags) check(cmd *cobra.Command) error {
	_, unknown := policy.New(f.policy, f.settings())
	return cmp.Or(f.policyFlags.check(cmd), unknown)
}

func (f *liveFlags) scheduler(cmd *cobra.Command) (app.Scheduler, error) {
	profile, unread := load.Profile(f.profile)
	state, err := filepath.Abs(f.state)
	return app.Scheduler{State: state, Policy: f.policy, Settings: f.settings(), Profile: profile}, cmp.Or(f.check(cmd), unread, err)
}

// machineFlags say how to share this machine.
type machineFlags struct {
	cluster clusterFlags
	queues  string
}

func (f *machineFlags) register(flags *pflag.FlagSet) {
	f.cluster.register(flags, "", "use only these, such as 2xa100 or 4xcpu, or a cluster file (default all that is found)")
	flags.StringVar(&f.queues, "queues", "", "a CSV file of queue,gpus: each queue's quota")
}

type runFlags struct {
	liveFlags
	machine             machineFlags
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
	f.machine.register(flags)
	flags.BoolVar(&f.fresh, "fresh", false, "start the jobs again, keeping the files of earlier runs")
	flags.BoolVar(&f.resume, "resume", false, "continue from checkpoints even if a job's command has changed")
	flags.BoolVar(&f.json, "json", false, "print the summary as JSON")
	cmd.MarkFlagsMutuallyExclusive("fresh", "resume")
	return cmd
}

func (f *runFlags) run(cmd *cobra.Command, paths []string) error {
	statuses, err := f.train(cmd, paths)
	if err != nil {
		return quietIfInterrupted(err)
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

func (f *runFlags) train(cmd *cobra.Command, paths []string) ([]control.Status, error) {
	scheduler, err := f.scheduler(cmd)
	if err != nil {
		return nil, err
	}
	machine, err := f.machine.cluster.machineForJobs(cmd, scheduler.Profile)
	if err != nil {
		return nil, err
	}
	run, err := scheduler.OpenRun(machine, f.machine.queues, paths)
	if err != nil {
		return nil, err
	}
	defer run.Close()
	for _, spec := range run.Specs {
		if spec.Fork && !policy.Forks(f.policy) {
			printNotes(cmd, spec.Name+" will have one copy, since only --policy hadare forks jobs")
		}
	}
	interrupted, aborted, release := interruptions(cmd.Context())
	defer release()
	say(cmd.ErrOrStderr(), "Running %s on %s under the %s policy.", units.Plural(len(run.Specs), "job"), machine.Cluster, f.policy)
	screen := newScreen(cmd.ErrOrStderr())
	defer screen.close()
	return run.Train(interrupted, aborted, f.reuse(), screen)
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

func quietIfInterrupted(err error) error {
	if errors.Is(err, context.Canceled) {
		return exitStatus(exitInterrupted)
	}
	return err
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
