package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/store"
)

// scheduler is the live loop under the default policy, stepped by a test that watches the job named train.
type scheduler struct {
	*control.Runner
	t   testing.TB
	dir string
}

func newScheduler(t testing.TB, dir string, slots int) scheduler {
	machine := must(local.Described(t.Context(), must(cluster.ReadInline(fmt.Sprint(slots, "xcpu")))))
	db := must(store.Open(dir))
	t.Cleanup(func() { db.Close() })
	return scheduler{must(control.NewRunner(control.Config{
		NewPolicy: func() sched.Policy { return must(policy.New(policy.Default, sched.Settings{})) }, Store: db, Clock: backend.Now,
		Backend: local.New(filepath.Join(dir, ".motley", "jobs"), machine, []string{must(os.Executable()), "supervise"}, local.Service{}),
		OnEvent: func(e control.Event) {
			if e.Kind == control.Decided {
				t.Logf("%s goes from %v to %v: %+v", e.Job.Spec.Name, e.From, e.To, e.Reason)
			}
			if e.Kind == control.Ended && e.Job.State == job.Failed || e.Kind == control.Retrying || e.LostSteps > 0 {
				t.Errorf("%s: %s\n%s", e.Job.Spec.Name, e.Exit.Failure, e.Exit.LogTail)
			}
		},
	})), t, dir}
}

// blocker holds its GPUs until the file release-NAME exists, or the job named train is done.
func blocker(dir, name string, gpus, steps int) string {
	const spec = "command: until [ -e release-%s -o -e weights.pt ]; do sleep 0.1; done\ngpus: %d\nsteps: %d"
	return write(dir, name+".yaml", fmt.Sprintf(spec, name, gpus, steps))
}

func (s scheduler) submit(path string) {
	must(0, s.Submit(control.Never, must(load.Job(path))))
	must(0, s.Step())
}

func (s scheduler) train() control.Status {
	statuses := s.Statuses()
	return statuses[slices.IndexFunc(statuses, func(status control.Status) bool { return status.Spec.Name == "train" })]
}

func (s scheduler) trainsOn(workers int) {
	eventually(s.t, fmt.Sprint("it trains on ", workers), func() bool {
		must(0, s.Step())
		if s.t.Failed() {
			s.t.FailNow()
		}
		train := s.train()
		return train.Phase == job.Working && train.Current().GPUs == workers && train.Step > train.SavedStep
	})
}

// finish lets every job end, and returns the sizes and plans that train ran on.
func (s scheduler) finish() string {
	touch(s.dir, "hurry")
	must(0, s.Run(s.t.Context(), s.t.Context(), func([]control.Status) {}))
	var shapes []string
	for _, generation := range s.train().History {
		shapes = append(shapes, fmt.Sprint(generation.GPUs, ":", generation.Label))
	}
	return strings.Join(shapes, " ")
}
