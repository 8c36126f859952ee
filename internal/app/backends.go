package app

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/backend/slurm"
)

// JobsFolder is where in a state folder the jobs keep their logs and checkpoints.
const JobsFolder = "jobs"

// The backends start this program again as "motley supervise", and inside an allocation as "motley supervise slurm".
const (
	SuperviseCommand = "supervise"
	SlurmCommand     = "slurm"
)

const allocationsFolder = "slurm"

// An Opener opens a backend. The store is open, so it may write to the state folder. If the backend has a Close method, that is called at the end.
type Opener func(ctx context.Context, state string, log *slog.Logger) (backend.Backend, error)

// Local runs a server's jobs on this machine. logLimit is the most bytes to keep of each worker's output.
func Local(machine *local.Machine, logLimit int64) Opener {
	return func(_ context.Context, state string, _ *slog.Logger) (backend.Backend, error) {
		return openLocal(state, machine, local.Service{Outlive: true, LogLimit: logLimit})
	}
}

// openLocal writes nothing.
func openLocal(state string, machine *local.Machine, service local.Service) (backend.Backend, error) {
	// Jobs that are meant for Slurm, and may be running there, must not start on a login node.
	if slurm.HasUsed(filepath.Join(state, allocationsFolder)) {
		return nil, fmt.Errorf("%s is the state folder of a server on Slurm; start motley serve with --slurm-gpus, or choose another folder with --state", state)
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return local.New(filepath.Join(state, JobsFolder), machine, []string{self, SuperviseCommand}, service), nil
}

// Slurm runs a server's jobs in Slurm's allocations.
func Slurm(settings slurm.Settings) Opener {
	return func(ctx context.Context, state string, log *slog.Logger) (backend.Backend, error) {
		self, err := SlurmAgent()
		if err != nil {
			return nil, err
		}
		return slurm.Open(ctx, slurm.Config{
			Settings: settings, Jobs: filepath.Join(state, JobsFolder), Allocations: filepath.Join(state, allocationsFolder), Self: self, Logger: log,
		})
	}
}

// SlurmAgent returns the command that Slurm's jobs run.
func SlurmAgent() ([]string, error) {
	self, err := os.Executable()
	return []string{self, SuperviseCommand, SlurmCommand}, err
}
