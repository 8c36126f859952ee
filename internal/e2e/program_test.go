package e2e

import (
	"os/exec"
	"testing"

	"github.com/motley-scheduler/motley/internal/reference"
)

// Of 3 and 4 workers, only the second gets a program, so making room for a visitor means FSDP.
func TestAJobGoesFromAProgramToFSDPAndBack(t *testing.T) {
	dir := parallelDir(t)
	export := exec.Command(reference.Python(t), script("train.py"), "graph.json")
	export.Dir = dir
	if out, err := export.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	s := newScheduler(t, dir, 4)
	s.submit(trainingJob(t, dir, "gpus: 3-4\ngraph: graph.json\nplans: [program, fsdp]\n"+`env: {SAMPLE_S: 0, STEP_S: 6, OPTIONS: '{"max_grad_norm": 1}'}`))
	s.trainsOn(4)
	s.submit(blocker(dir, "visitor", 1, 1))
	s.trainsOn(3)
	touch(dir, "release-visitor")
	s.trainsOn(4)
	if got := s.finish(); got != "4:program 3:fsdp 4:program" {
		t.Errorf("it ran as %s", got)
	}
	requireBaselineWeights(t, dir)
}
