package local

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/lockfile"
)

func (s *supervisor) start() {
	lock, err := lockfile.Acquire(filepath.Join(s.Dir, workersLockName))
	if err != nil {
		s.fail(workerFailure{How: "could not start: " + err.Error()})
		return
	}
	defer lock.Close()
	for rank := range s.Workers {
		pid, err := s.startWorker(rank, lock)
		if err != nil {
			s.fail(workerFailure{Rank: rank, How: "could not start: " + err.Error()})
			return
		}
		s.ranks[pid], s.groups = rank, append(s.groups, pid)
	}
}

func (s *supervisor) startWorker(rank int, lock *os.File) (pid int, err error) {
	log, err := os.OpenFile(logPath(s.Dir, rank), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return 0, err
	}
	defer log.Close()
	w := s.Workers[rank]
	cmd := &exec.Cmd{Args: w.Command, Dir: s.Workdir, Stdout: log, Stderr: log, ExtraFiles: []*os.File{lock}, SysProcAttr: workerAttributes()}
	if cmd.Env = cmd.Environ(); s.Outlive {
		cmd.Env = append(serviceEnvironment(), "PWD="+s.Workdir)
	}
	cmd.Env = append(cmd.Env, w.Env...)
	if cmd.Path, err = findProgram(w.Command[0], s.Workdir, cmd.Env); err != nil {
		return 0, err
	}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	pid = cmd.Process.Pid
	return pid, cmd.Process.Release() // reap waits for it
}

// reap collects the processes that have exited, and reports whether any of the gang is left.
func (s *supervisor) reap() (anyLeft bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if rank, isWorker := s.ranks[pid]; isWorker {
			delete(s.ranks, pid)
			s.noteExit(rank, status)
		}
		if pid > 0 || errors.Is(err, syscall.EINTR) {
			continue
		}
		if len(s.ranks) == 0 && !s.ending() {
			s.end(leftoverGrace)
		}
		s.signalGroups(0)
		return err == nil || len(s.groups) > 0
	}
}

func (s *supervisor) noteExit(rank int, status syscall.WaitStatus) {
	switch sig := syscall.Signal(status.ExitStatus() - shellSignalBase); {
	case status.Signaled():
		s.fail(workerFailure{Rank: rank, Status: shellSignalBase + int(status.Signal()), How: fmt.Sprintf("was ended by signal %d (%s)", status.Signal(), status.Signal()), Cause: s.causeOf(status.Signal())})
	case sig == syscall.SIGKILL || sig == syscall.SIGTERM:
		s.fail(workerFailure{Rank: rank, Status: status.ExitStatus(), How: fmt.Sprintf("exited with status %d (%s)", status.ExitStatus(), sig), Cause: s.causeOf(sig)})
	case status.ExitStatus() == stoppedStatus && !s.heard.IsZero():
	case status.ExitStatus() != 0:
		s.fail(workerFailure{Rank: rank, Status: status.ExitStatus(), How: fmt.Sprintf("exited with status %d", status.ExitStatus())})
	}
}

func (s *supervisor) causeOf(sig syscall.Signal) job.Cause {
	switch {
	case s.terminated:
		return ""
	case sig == syscall.SIGKILL && killsForMemory() > s.killsAtStart:
		return job.OutOfMemory
	}
	return job.Lost
}

// fail ends the gang, since the others would wait for this worker for ever.
func (s *supervisor) fail(failure workerFailure) {
	failure.Ordered = s.terminated
	s.outcome.Failures = append(s.outcome.Failures, failure)
	if !s.ending() {
		s.end(leftoverGrace)
	}
}
