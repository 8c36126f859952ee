package app

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
)

const pythonFix = "install PyTorch and Motley's package there (pip install ./python), or name another with --python"

// Measure measures each type of device in turn, with workers that are started just as a job's would be.
func Measure(ctx context.Context, machine *local.Machine, python string) (map[string]*cost.Device, error) {
	ctx, _ = interruptions(ctx)
	python, err := exec.LookPath(python)
	if err != nil {
		return nil, fmt.Errorf("%w; give --python the one that you train with", err)
	}
	dir, err := os.MkdirTemp("", "motley-profile-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	workers, err := openLocal(dir, machine, local.Service{})
	if err != nil {
		return nil, err
	}
	measured := map[string]*cost.Device{}
	for kind, gpu := range machine.Cluster.Types {
		path := filepath.Join(dir, fmt.Sprint(kind, ".json"))
		launch := backend.Launch{
			GangID: backend.GangID{Job: int64(kind + 1), Name: "profile", Generation: 1},
			Spec:   &job.Spec{Command: []string{python, "-m", "motley._profile"}, Dir: ".", Env: map[string]string{"MOTLEY_MEASURED": path}},
		}
		for n, node := range machine.Cluster.Nodes {
			if node.Type == kind {
				launch.Shares = append(launch.Shares, sched.Share{Node: n, GPUs: node.GPUs})
			}
		}
		exit, err := runWorkers(ctx, workers, launch)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err != nil:
			return nil, err
		case strings.Contains(exit.LogTail, "No module named"):
			lines := strings.Split(strings.TrimSpace(exit.LogTail), "\n")
			return nil, fmt.Errorf("%s cannot run the measurements (%s); %s", python, lines[len(lines)-1], pythonFix)
		case exit.Failure != "":
			return nil, fmt.Errorf("measuring %s failed: %s\n%s", gpu.Name, exit.Failure, exit.LogTail)
		}
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("%s ended without any measurements; %s", python, pythonFix)
		}
		file := input.NewFile("the measurements", string(text))
		measured[gpu.Name] = cost.ReadDevice(file.JSON(), gpu.Memory)
		if file.Err() != nil {
			return nil, file.Err()
		}
	}
	return measured, nil
}

// runWorkers starts workers and waits until they have ended. It stops them if ctx ends or they hang.
func runWorkers(ctx context.Context, workers backend.Backend, launch backend.Launch) (*backend.Exit, error) {
	const timeLimit, poll = 10 * time.Minute, 50 * time.Millisecond
	if err := workers.Start(launch); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	for {
		seen, err := workers.Observe(launch.GangID, job.Heard{})
		switch {
		case seen.Exit != nil && ctx.Err() != nil:
			return nil, fmt.Errorf("the workers had not finished after %v; their log ends:\n%s", timeLimit, seen.Exit.LogTail)
		case seen.Exit != nil || err != nil:
			return seen.Exit, err
		case ctx.Err() != nil:
			if err := workers.Stop(launch.GangID, 0); err != nil {
				return nil, err
			}
		}
		time.Sleep(poll)
	}
}
