// Package app puts a server, or the loop of motley run, together from plain settings.
package app

import (
	"context"
	"errors"
	"fmt"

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

// Scheduler is what a server and a run are both told.
type Scheduler struct {
	State    string // the state folder's absolute path
	Policy   string
	Settings sched.Settings
	Profile  *cost.Profile
}

// config lacks the store, the backend and the queues.
func (s Scheduler) config() (control.Config, error) {
	_, err := policy.New(s.Policy, s.Settings)
	newPolicy := func() sched.Policy {
		fresh, _ := policy.New(s.Policy, s.Settings) // the name is known
		return fresh
	}
	return control.Config{NewPolicy: newPolicy, Profile: s.Profile, Clock: backend.Now}, err
}

// readQueues takes "" for no quotas.
func readQueues(path string, b backend.Backend) ([]sched.Queue, error) {
	if path == "" {
		return nil, nil
	}
	quotas, err := load.Quotas(path, b.Inventory().Cluster)
	return quotas.Queues, err
}

// Run trains some jobs on this machine, and ends with them.
type Run struct {
	Specs  []*job.Spec
	config control.Config
}

// OpenRun checks every job file before it stores anything. queues is the path of a file of quotas, or "".
func (s Scheduler) OpenRun(machine *local.Machine, queues string, paths []string) (*Run, error) {
	config, err := s.config()
	if err != nil {
		return nil, err
	}
	if config.Backend, err = openLocal(s.State, machine, local.Service{}); err != nil {
		return nil, err
	}
	if config.Queues, err = readQueues(queues, config.Backend); err != nil {
		return nil, err
	}
	specs, err := admit(config, paths)
	if err != nil {
		return nil, err
	}
	if config.Store, err = store.Open(s.State); err != nil {
		return nil, err
	}
	return &Run{specs, config}, nil
}

// Close frees the state folder.
func (r *Run) Close() error { return r.config.Store.Close() }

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

// Display shows a run as it goes.
type Display interface {
	Event(control.Event)
	Progress([]control.Status)
}

// Train returns when the jobs have ended. Once interrupted ends they save and stop, and once aborted does they are killed.
func (r *Run) Train(interrupted, aborted context.Context, reuse control.Reuse, display Display) ([]control.Status, error) {
	config := r.config
	config.OnEvent = display.Event
	config.MostRefusals = 3
	runner, err := control.NewRunner(config)
	if err != nil {
		return nil, err
	}
	if err := runner.Recover(interrupted); err != nil {
		return nil, err
	}
	for _, spec := range r.Specs {
		if err := config.Store.Snapshots.Take(spec, func() error { return nil }); err != nil { // nothing prunes meanwhile
			return nil, err
		}
	}
	if err := errors.Join(runner.Submit(reuse, r.Specs...), config.Store.PruneSnapshots()); err != nil {
		return nil, err
	}
	err = runner.Run(interrupted, aborted, display.Progress)
	return runner.Statuses(), err
}
