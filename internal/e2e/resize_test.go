package e2e

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/load"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/store"
)

// The sizes are the default policy's own choices, as other jobs come and go.
func TestResizingTrainsTheSameModelOnTheSameSamples(t *testing.T) {
	for _, test := range []struct {
		plan  string
		sizes []int // the second is the whole machine
	}{
		{"ddp", []int{2, 3, 1}}, // the last is two resizes in quick succession
		{"fsdp", []int{2, 4, 3}},
	} {
		t.Run(test.plan, func(t *testing.T) {
			dir, slots := parallelDir(t), test.sizes[1]
			machine := must(local.Described(t.Context(), must(cluster.ReadInline(fmt.Sprint(slots, "xcpu")))))
			db := must(store.Open(dir))
			defer db.Close()
			loop := must(control.New(control.Config{
				NewPolicy: func() sched.Policy { return must(policy.New(policy.Default, sched.Settings{})) }, Store: db, Clock: backend.Now,
				Backend: local.New(filepath.Join(dir, ".motley", "jobs"), machine, []string{must(os.Executable()), "supervise"}, local.Service{}),
				OnEvent: func(e control.Event) {
					if e.Kind == control.Ended && e.Job.State == job.Failed || e.LostSteps > 0 {
						t.Errorf("%s: %s\n%s", e.Job.Spec.Name, e.Exit.Failure, e.Exit.LogTail)
					}
				},
			}))
			submit := func(path string) {
				must(0, loop.Submit(control.Never, must(load.Job(path))))
				must(0, loop.Step())
			}
			blocker := func(name string, gpus, steps int) string {
				return write(dir, name+".yaml", fmt.Sprintf("command: until [ -e release-%s ]; do sleep 0.1; done\ngpus: %d\nsteps: %d", name, gpus, steps))
			}
			until := func(what string, holds func(control.Status) bool) {
				eventually(t, what, func() bool {
					if must(0, loop.Step()); t.Failed() {
						t.FailNow()
					}
					return holds(loop.Statuses()[1])
				})
			}
			trainsOn := func(workers int) {
				until(fmt.Sprint("it trains on ", workers), func(s control.Status) bool {
					return s.Phase == job.Working && s.Current().GPUs == workers && s.Step > s.SavedStep
				})
			}

			submit(blocker("first", slots-test.sizes[0], 1000))
			submit(trainingJob(t, dir, "gpus: 1-4\nplans: "+test.plan))
			trainsOn(test.sizes[0])
			touch(dir, "release-first")
			trainsOn(slots)
			for range slots - test.sizes[2] {
				submit(blocker("second", 1, 1))
			}
			trainsOn(test.sizes[2])
			touch(dir, "hurry")
			until("it succeeds", func(s control.Status) bool { return s.State == job.Succeeded })
			touch(dir, "release-second")
			must(0, loop.Run(t.Context(), t.Context(), func([]control.Status) {}))

			var sizes []int
			for _, generation := range loop.Statuses()[1].History {
				sizes = append(sizes, generation.GPUs)
			}
			if !slices.Equal(sizes, test.sizes) {
				t.Errorf("it ran on %v workers", sizes)
			}
			if early := len(reportsOf(dir, "2-train/*", job.StandingBy)); early != 2 {
				t.Errorf("%d generations started while the last still trained", early)
			}
			requireBaselineWeights(t, dir)
			for _, path := range must(filepath.Glob(filepath.Join(baselineDir, "step-*"))) {
				loss := func(dir string) float64 { return must(strconv.ParseFloat(read(dir, filepath.Base(path)), 64)) }
				if math.Abs(loss(dir)-loss(baselineDir)) > 1e-4 {
					t.Fatalf("the loss of %s is %v, not %v", filepath.Base(path), loss(dir), loss(baselineDir))
				}
			}
		})
	}
}
