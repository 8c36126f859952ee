package slurm_test

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/server/api"
)

func TestARetryOnSlurmRunsTheSubmittedCode(t *testing.T) {
	t.Parallel()
	s := newService(newCluster(t, "a100:1", "a100:1"), "--slurm-gpus", "1").startServer()
	s.write("run.sh", "/usr/bin/python3 train.py")
	s.write("train.py", "import os, sys\nprint('submitted')\nsys.exit(os.environ['MOTLEY_GENERATION'] == '1')")
	s.submit("edited", "command: sh run.sh")
	s.until("edited", "fails", func(j api.Job) bool { return j.State == "failed" })
	s.write("run.sh", "echo changed")
	s.write("train.py", "print('changed')")
	s.motley("retry", "edited")
	s.motley("wait", "edited")
	if log := s.motley("logs", "edited"); strings.Count(log, "submitted") != 2 {
		t.Errorf("its log is %q", log)
	}
	s.leavesNothing()
}
