// Package app puts a server, or the loop of motley run, together from plain settings.
package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/estimate"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/store"
)

// Control is the loop's configuration for one of policy.Names. It lacks the store, the backend and the queues.
func Control(name string, settings sched.Settings, profile *cost.Profile) control.Config {
	return control.Config{Profile: profile, Clock: backend.Now, NewPolicy: func() sched.Policy {
		fresh, _ := policy.New(name, settings) // the name is known
		return fresh
	}}
}

// Display shows a run as it goes.
type Display interface {
	// Begin is called once the job files have been checked.
	Begin([]*job.Spec)
	Event(control.Event)
	Progress([]control.Status)
}

// Run trains the jobs of some files, and returns when they have ended. It checks every file before it stores anything.
// At a signal the jobs save and stop, and at a second Ctrl-C they are killed.
func (s Site) Run(ctx context.Context, state string, config control.Config, paths []string, reuse control.Reuse, display Display) (_ []control.Status, err error) {
	config.OnEvent = display.Event
	config.MostRefusals = 3
	if config.Backend, err = openLocal(state, s.Machine, local.Service{}); err != nil {
		return nil, err
	}
	if err := s.readQueues(&config); err != nil {
		return nil, err
	}
	specs, err := admit(config, paths)
	if err != nil {
		return nil, err
	}
	if config.Store, err = store.Open(state); err != nil {
		return nil, err
	}
	defer config.Store.Close()
	interrupted, aborted := interruptions(ctx)
	display.Begin(specs)
	runner, err := control.NewRunner(config)
	if err != nil {
		return nil, err
	}
	if err := runner.Recover(interrupted); err != nil {
		return nil, err
	}
	for _, spec := range specs {
		if err := config.Store.Snapshots.Take(spec, func() error { return nil }); err != nil { // nothing prunes meanwhile
			return nil, err
		}
	}
	if err := errors.Join(runner.Submit(reuse, specs...), config.Store.PruneSnapshots()); err != nil {
		return nil, err
	}
	err = runner.Run(interrupted, aborted, display.Progress)
	return runner.Statuses(), err
}

func admit(config control.Config, paths []string) ([]*job.Spec, error) {
	estimator := estimate.New(config.Backend.Inventory().Cluster, config.Profile)
	specs := make([]*job.Spec, len(paths))
	named := map[string]*job.Spec{}
	for i, path := range paths {
		spec, err := load.Job(path)
		if err != nil {
			return nil, err
		}
		if first := named[spec.Name]; first != nil {
			return nil, spec.Places["name"].Refuse(
				fmt.Sprintf("the job in %s is also named %s", first.Places["name"].File, spec.Name), "give each job its own name")
		}
		if err := config.Admit(estimator, spec); err != nil {
			return nil, err
		}
		specs[i] = spec
		named[spec.Name] = spec
	}
	return specs, nil
}

// interruptions ends one context at the first signal, and the other at a second Ctrl-C. The signals are caught until the process ends.
func interruptions(parent context.Context) (first, second context.Context) {
	// Catching SIGPIPE turns a closed pipe, as when Ctrl-C also ends a tee, into an ordinary stop.
	signals := []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signals = append(signals, syscall.SIGHUP)
	}
	first, _ = signal.NotifyContext(parent, signals...)
	second, abort := context.WithCancel(parent)
	context.AfterFunc(first, func() {
		time.Sleep(500 * time.Millisecond) // wrappers such as timeout pass on a signal that the process has already had
		again, _ := signal.NotifyContext(parent, os.Interrupt)
		context.AfterFunc(again, abort)
	})
	return first, second
}
