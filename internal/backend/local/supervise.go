package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/lockfile"
	"github.com/motley-scheduler/motley/internal/units"
)

// gangOrder is the first message on a supervisor's standard input, and stopOrders are the rest.
type gangOrder struct {
	Dir, Workdir string
	Workers      []worker
	Grace        units.Seconds
	Saves        bool // the command saves on SIGTERM, so it gets its Grace even without the Python package
}

type worker struct {
	Command []string
	Env     []string // additions to the supervisor's own
}

type stopOrder struct{ Grace units.Seconds }

// gangOutcome is the exit file.
type gangOutcome struct {
	Version     int             `json:"version"`
	Interrupted bool            `json:"interrupted"`
	Failures    []workerFailure `json:"failures"` // in the order seen
}

type workerFailure struct {
	Rank int    `json:"rank"`
	How  string `json:"how"`
	// Ordered is set if the supervisor had told it to end.
	Ordered bool `json:"ordered,omitempty"`
	// Cause is set if a signal ended it that the supervisor did not send.
	Cause job.Cause `json:"cause,omitempty"`
}

const (
	// lockFD is where the backend passes the gang's lock.
	lockFD = 3
	// leftoverGrace is for processes that outlast a failed or finished gang.
	leftoverGrace units.Seconds = 10
	sweepEvery                  = 100 * time.Millisecond
	exitPatience                = 5 * time.Second
	// stoppedStatus is how the Python package exits after saving on request.
	stoppedStatus = 75
)

// Supervise runs one gang until none of its processes is left, and then writes its exit file. The
// end of the orders, which is also what the scheduler's death looks like, stops the gang gracefully.
func Supervise(orders io.Reader) error {
	// The workers' parent-death signal follows the thread that started them.
	runtime.LockOSThread()
	syscall.CloseOnExec(lockFD)
	adoptOrphans()
	children, terminate := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	signal.Notify(terminate, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)

	decoder := json.NewDecoder(orders)
	var order gangOrder
	if err := decoder.Decode(&order); err != nil {
		return fmt.Errorf("reading the gang to supervise: %w", err)
	}
	stops := make(chan units.Seconds)
	go func() {
		for stop := (stopOrder{}); decoder.Decode(&stop) == nil; {
			stops <- stop.Grace
		}
		close(stops)
	}()

	s := supervisor{gangOrder: order, ranks: map[int]int{}, outcome: gangOutcome{Version: 1}, killsAtStart: killsForMemory()}
	s.start()
	for sweep := time.Tick(sweepEvery); s.reap(); {
		select {
		case grace, open := <-stops:
			if !open {
				grace, stops = s.ownGrace(), nil
			}
			s.interrupt(grace)
		case <-terminate:
			s.interrupt(s.ownGrace())
		case <-children:
		case <-sweep:
		}
		// While the package is listening, it is left to save before anything is signalled.
		if s.ending() && !s.terminated && (len(s.outcome.Failures) > 0 || len(s.ranks) == 0 || !s.askToStop()) {
			s.terminated = true
			s.signalGroups(syscall.SIGTERM)
		}
		if s.ending() && !time.Now().Before(s.deadline) {
			s.signalGroups(syscall.SIGKILL)
			killAdopted()
		}
	}
	encoded, _ := json.Marshal(s.outcome) // plain fields cannot fail
	return os.WriteFile(filepath.Join(order.Dir, exitName), encoded, 0o600)
}

type supervisor struct {
	gangOrder
	terminated   bool        // SIGTERM has been sent
	heard        time.Time   // when the Python package was last listening, after being told to stop
	ranks        map[int]int // of living workers, by process ID
	groups       []int       // the workers' process groups that may have members
	deadline     time.Time   // for SIGKILL; zero until the gang is ending
	outcome      gangOutcome
	killsAtStart int
}

// askToStop tells the Python package once to save and stop. It reports whether that is listening, or
// was a moment ago and so is on its way out.
func (s *supervisor) askToStop() bool {
	info, err := os.Stat(filepath.Join(s.Dir, mailboxName))
	if err == nil && (!s.heard.IsZero() && info.Size() > 0 || post(s.Dir, job.Order{Kind: job.Stop})) {
		s.heard = time.Now()
	}
	return time.Since(s.heard) < exitPatience
}

// ownGrace is for a stop that the scheduler did not order.
func (s *supervisor) ownGrace() units.Seconds {
	if s.Saves || s.askToStop() {
		return s.Grace
	}
	return min(s.Grace, leftoverGrace)
}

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
	cmd.Env = append(cmd.Environ(), w.Env...)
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
	const shellSignalBase = 128 // a shell exits with this plus the signal that ended its command
	switch sig := syscall.Signal(status.ExitStatus() - shellSignalBase); {
	case status.Signaled():
		s.fail(workerFailure{Rank: rank, How: fmt.Sprintf("was ended by signal %d (%s)", status.Signal(), status.Signal()), Cause: s.causeOf(status.Signal())})
	case sig == syscall.SIGKILL || sig == syscall.SIGTERM:
		s.fail(workerFailure{Rank: rank, How: fmt.Sprintf("exited with status %d (%s)", status.ExitStatus(), sig), Cause: s.causeOf(sig)})
	case status.ExitStatus() == stoppedStatus && !s.heard.IsZero():
	case status.ExitStatus() != 0:
		s.fail(workerFailure{Rank: rank, How: fmt.Sprintf("exited with status %d", status.ExitStatus())})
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

func (s *supervisor) interrupt(grace units.Seconds) {
	s.reap() // a gang that has just ended on its own was not interrupted
	s.outcome.Interrupted = s.outcome.Interrupted || !s.ending()
	s.end(grace)
}

func (s *supervisor) ending() bool { return !s.deadline.IsZero() }

func (s *supervisor) end(grace units.Seconds) {
	deadline := time.Now().Add(time.Duration(float64(grace) * float64(time.Second)))
	if !s.ending() || deadline.Before(s.deadline) {
		s.deadline = deadline
	}
}

// signalGroups also forgets the groups that are empty, whose IDs the system may give to others.
func (s *supervisor) signalGroups(sig syscall.Signal) {
	s.groups = slices.DeleteFunc(s.groups, func(group int) bool { return syscall.Kill(-group, sig) != nil })
}
