package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/motley-scheduler/motley/internal/server/api"
)

// tellsPIDs starts a job file's command. It leaves the process IDs of the supervisor and the worker for pids.
const tellsPIDs = "command: echo $PPID $$ > pids.tmp; mv pids.tmp pids; "

func (s service) pids() (supervisor, worker int) {
	eventually(s, "it runs", exists(s.Dir, "pids"))
	ids := strings.Fields(read(s.Dir, "pids"))
	return number(ids[0]), number(ids[1])
}

func TestAShutdownThatReachesAWorkerFirstQueuesItsJobAgain(t *testing.T) {
	s := newService(t, "--cluster", "1xcpu").start()
	id := s.submit(tellsPIDs + "[ $MOTLEY_GENERATION = 2 ] || exec sleep 600")
	supervisor, worker := s.pids()
	s.Kill()
	must(0, syscall.Kill(worker, syscall.SIGTERM))
	for syscall.Kill(worker, 0) == nil {
		runtime.Gosched() // until the supervisor has seen its exit
	}
	must(0, syscall.Kill(supervisor, syscall.SIGTERM))
	j := s.start().Await(id)
	if history := must(call[api.Why](s, "GET /jobs/1/why", nil)).History; j.State != "succeeded" || !strings.Contains(history[0].Outcome, "machine restarted") {
		t.Fatalf("got %+v after %+v", j, history)
	}
}

func TestAJobThatSignalsItsParentDoesNotStartAgainForEver(t *testing.T) {
	s := newService(t, "--cluster", "1xcpu").start()
	if j := s.Await(s.submit("command: kill $PPID; exec sleep 600\nretries: 2")); j.State != "failed" || j.Starts != 3 || !strings.Contains(j.Why, "a signal from outside") {
		t.Fatalf("got %+v", j)
	}
}

func TestAJobWhoseFolderIsRemovedKeepsItsGPUUntilItHasBeenStopped(t *testing.T) {
	s := newService(t, "--cluster", "1xcpu").start()
	id := s.submit(tellsPIDs + "trap 'sleep 1; touch stopped; exit' TERM; touch up; sleep 60 & wait")
	next := s.submit("command: test -e stopped")
	eventually(t, "it runs", exists(s.Dir, "up"))
	must(0, os.RemoveAll(filepath.Join(s.State, "jobs", "1-job")))
	if j := s.Await(id); !strings.Contains(j.Why, "was removed") || s.Await(next).State != "succeeded" {
		t.Fatalf("got %+v, and then %+v", j, s.Job(next))
	}
}

func TestACancelEndsProcessesThatHaveOutlivedTheirSupervisor(t *testing.T) {
	s := newService(t, "--cluster", "1xcpu").start()
	processesIn(t, s.Dir) // skips without /proc
	id := s.submit(tellsPIDs + "sleep 300 & touch up; wait\ngrace: 0.2s")
	supervisor, _ := s.pids()
	eventually(t, "it has a child", exists(s.Dir, "up"))
	must(0, syscall.Kill(supervisor, syscall.SIGKILL))
	must(call[api.Job](s, "POST /jobs/1/cancel", nil))
	s.Await(id)
	requireNoProcesses(t, s.Dir)
}

func TestARunLeavesTheJobsOfAStoppedServerAlone(t *testing.T) {
	s := newService(t, "--cluster", "1xcpu").start()
	id := s.submit(tellsPIDs + "until [ -e go ]; do sleep 0.05; done")
	s.pids()
	s.Kill()
	motleyRun(t, s.Dir, "--state", s.State, write(s.Dir, "other.yaml", "command: exit 0")).expect(t, 1, "unfinished jobs of motley serve")
	touch(s.Dir, "go")
	if j := s.start().Await(id); j.State != "succeeded" || j.Starts != 1 {
		t.Fatalf("got %+v", j)
	}
}

func TestAFolderThatTheServerMayNotEnterIsRefusedAsSuch(t *testing.T) {
	s := newService(t, "--cluster", "1xcpu")
	if os.Getuid() == 0 { // root passes over permissions, unless it gives that up
		s.Wrapper = []string{"setpriv", "--bounding-set=-dac_override,-dac_read_search"}
		if exec.Command(s.Wrapper[0], s.Wrapper[1], "true").Run() != nil {
			t.Skip("as root, this needs setpriv")
		}
	}
	private := filepath.Join(s.Dir, "private")
	must(0, os.Mkdir(private, 0o600))
	if _, err := call[api.Job](s.start(), "POST /jobs", api.Submission{Spec: "command: pwd", Workdir: private}); err == nil || !strings.Contains(err.Error(), "may not enter") {
		t.Fatalf("got %v", err)
	}
}
