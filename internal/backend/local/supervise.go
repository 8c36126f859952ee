package local

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

// gangOrder comes on a supervisor's standard input.
type gangOrder struct {
	Dir, Workdir string
	Workers      []worker
	Grace        units.Seconds
	Saves        bool // the command saves on SIGTERM, so it gets its Grace even without the Python package
	Service
}

type worker struct {
	Command []string
	Env     []string // additions to the supervisor's own
}

// stopOrder is the stop file.
type stopOrder struct {
	Grace units.Seconds `json:"grace_s"`
}

// gangOutcome is the exit file.
type gangOutcome struct {
	Version     int             `json:"version"`
	Interrupted bool            `json:"interrupted"`
	Failures    []workerFailure `json:"failures"` // in the order seen
	Ended       units.Seconds   `json:"ended_s"`
}

type workerFailure struct {
	Rank   int    `json:"rank"`
	How    string `json:"how"`
	Status int    `json:"status,omitempty"`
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
	// shellSignalBase plus the signal that ended its command is what a shell exits with.
	shellSignalBase = 128
)

// Supervise runs one gang until none of its processes is left, and then writes its exit file. The
// end of its input is what the scheduler's death looks like. Unless that is a service, it stops the gang gracefully.
func Supervise(orders io.Reader) error {
	// The workers' parent-death signal follows the thread that started them.
	runtime.LockOSThread()
	syscall.CloseOnExec(lockFD)
	adoptOrphans()
	children, terminate := make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(children, syscall.SIGCHLD)
	signal.Notify(terminate, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP)

	var order gangOrder
	if err := json.NewDecoder(orders).Decode(&order); err != nil {
		return fmt.Errorf("reading the gang to supervise: %w", err)
	}
	if !order.Outlive {
		go func() {
			_, _ = io.Copy(io.Discard, orders) // an error is an end too
			terminate <- syscall.SIGHUP
		}()
	}

	s := supervisor{gangOrder: order, ranks: map[int]int{}, dropped: map[int]int64{}, outcome: gangOutcome{Version: 1}, killsAtStart: killsForMemory()}
	s.start()
	for sweep := time.Tick(sweepEvery); s.reap(); {
		select {
		case sig := <-terminate:
			s.signalled = s.signalled || sig == syscall.SIGTERM
			s.interrupt(s.ownGrace())
		case <-children:
		case <-sweep:
			if stop := (stopOrder{}); readSlip(s.Dir, stopName, &stop) {
				s.interrupt(stop.Grace)
			} else if !s.ending() && isMissing(s.Dir, stopName) { // its folder was removed, so nobody could stop it later
				s.end(s.ownGrace())
			}
			s.trimLogs()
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
	s.trimLogs()
	s.outcome.Ended = backend.Now()
	s.outcome.Interrupted = s.outcome.Interrupted || s.wasShutDown(terminate)
	return writeSlip(order.Dir, exitName, s.outcome)
}

// wasShutDown reports whether the SIGTERM that ended a worker was also sent to this process, as a shutdown
// sends it to all. The worker's exit may be seen first.
func (s *supervisor) wasShutDown(terminate <-chan os.Signal) bool {
	const apart = time.Second
	if failures := s.outcome.Failures; len(failures) == 0 || failures[0].Status != shellSignalBase+int(syscall.SIGTERM) {
		return false
	} else if s.signalled {
		return true
	}
	select {
	case sig := <-terminate:
		return sig == syscall.SIGTERM
	case <-time.After(apart):
		return false
	}
}

type supervisor struct {
	gangOrder
	terminated   bool        // SIGTERM has been sent
	signalled    bool        // SIGTERM has been received
	heard        time.Time   // when the Python package was last listening, after being told to stop
	ranks        map[int]int // of living workers, by process ID
	groups       []int       // the workers' process groups that may have members
	deadline     time.Time   // for SIGKILL; zero until the gang is ending
	outcome      gangOutcome
	killsAtStart int
	dropped      map[int]int64 // bytes of each rank's log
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
