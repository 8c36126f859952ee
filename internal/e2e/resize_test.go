package e2e

import (
	"fmt"
	"math"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/motley-scheduler/motley/internal/job"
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
			s := newScheduler(t, dir, slots)
			s.submit(blocker(dir, "first", slots-test.sizes[0], 1000))
			s.submit(trainingJob(t, dir, "gpus: 1-4\nplans: "+test.plan))
			s.trainsOn(test.sizes[0])
			touch(dir, "release-first")
			s.trainsOn(slots)
			for range slots - test.sizes[2] {
				s.submit(blocker(dir, "second", 1, 1))
			}
			s.trainsOn(test.sizes[2])
			if got := s.finish(); got != fmt.Sprintf("%[2]d:%[1]s %[3]d:%[1]s %[4]d:%[1]s", test.plan, test.sizes[0], slots, test.sizes[2]) {
				t.Errorf("it ran as %s", got)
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
