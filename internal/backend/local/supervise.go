package local

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/lockfile"
)

// handover comes on a supervisor's standard input.
type handover struct {
	supervisor.Order
	Outlive bool
}

// lockFD is where the backend passes the gang's lock.
const lockFD = 3

// Supervise runs one gang. Its input ends when the scheduler dies, and it then stops the gang, unless that is to outlive it.
func Supervise(input io.Reader) error {
	syscall.CloseOnExec(lockFD)
	var given handover
	if err := json.NewDecoder(input).Decode(&given); err != nil {
		return fmt.Errorf("reading the gang to supervise: %w", err)
	}
	lock, err := lockfile.Acquire(given.Folder.Path(workersLockName))
	if err != nil {
		return err
	}
	defer lock.Close()
	orphaned := make(chan struct{})
	part := supervisor.Part{Environment: os.Environ(), Inherit: []*os.File{lock}, Interrupt: orphaned}
	if given.Outlive {
		part.Environment = job.ServiceEnvironment(os.Environ())
	} else {
		go func() {
			_, _ = io.Copy(io.Discard, input) // an error is an end too
			close(orphaned)
		}()
	}
	_, err = supervisor.Run(given.Order, part)
	return err
}
