package local

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

const loopback = "127.0.0.1"

// workers returns each worker's command, and what to add to its environment: torchrun's variables, and Motley's.
func workers(launch backend.Launch, devices []device, port int, dir string) []worker {
	kind, size := "cpu", strconv.Itoa(len(devices))
	var visible []string
	for _, d := range devices {
		if d.CUDA != "" {
			visible, kind = append(visible, d.CUDA), "cuda"
		}
	}
	env := defaults(kind == "cpu" || len(devices) > 1)
	maps.Copy(env, launch.Spec.Inherited)
	maps.Copy(env, launch.Spec.Env)
	env["MOTLEY_REPORTS"] = filepath.Join(dir, reportsName)
	maps.Copy(env, launch.Variables(kind, filepath.Join(dir, programName)))
	maps.Copy(env, map[string]string{
		"WORLD_SIZE": size, "LOCAL_WORLD_SIZE": size, "ROLE_WORLD_SIZE": size,
		"GROUP_RANK": "0", "GROUP_WORLD_SIZE": "1", "ROLE_NAME": "default",
		"MASTER_ADDR": loopback, "MASTER_PORT": strconv.Itoa(port),
		"TORCHELASTIC_RUN_ID":          launch.Name,
		"TORCHELASTIC_RESTART_COUNT":   strconv.Itoa(launch.Generation - 1),
		"TORCHELASTIC_MAX_RESTARTS":    "0",
		"TORCHELASTIC_USE_AGENT_STORE": "False",
		// As under torchrun, each worker sees the whole gang's GPUs, and takes the one at LOCAL_RANK.
		"CUDA_VISIBLE_DEVICES": strings.Join(visible, ","),
		"CUDA_DEVICE_ORDER":    "PCI_BUS_ID", // the order of nvidia-smi's indices
		"MOTLEY_CHECKPOINTS":   filepath.Join(filepath.Dir(dir), "checkpoints"),
		"MOTLEY_MAILBOX":       filepath.Join(dir, mailboxName),
	})
	if launch.StandBy {
		env["MOTLEY_GATE"] = filepath.Join(dir, gateName)
	}
	workers := make([]worker, len(devices))
	for rank := range workers {
		for _, name := range []string{"RANK", "LOCAL_RANK", "ROLE_RANK"} {
			env[name] = strconv.Itoa(rank)
		}
		workers[rank].Command = job.Expand(launch.Spec.Command, env)
		for _, name := range slices.Sorted(maps.Keys(env)) {
			workers[rank].Env = append(workers[rank].Env, name+"="+env[name])
		}
	}
	return workers
}

// defaults are the settings that give way to the user's own environment.
func defaults(sharesCores bool) map[string]string {
	device := "lo"
	if runtime.GOOS == "darwin" {
		device = "lo0"
	}
	env := map[string]string{
		"PYTHONUNBUFFERED": "1", "TORCH_NCCL_ASYNC_ERROR_HANDLING": "1",
		"GLOO_SOCKET_IFNAME": device, "NCCL_SOCKET_IFNAME": device,
	}
	if sharesCores {
		env["OMP_NUM_THREADS"] = "1"
	}
	maps.DeleteFunc(env, func(name, _ string) bool { return os.Getenv(name) != "" })
	return env
}

// serviceEnvironment is what a service passes on of its own environment, which may hold secrets.
func serviceEnvironment() []string {
	var env []string
	for name, value := range job.Inheritable(os.Environ()) {
		env = append(env, name+"="+value)
	}
	for _, name := range []string{"HOME", "USER", "LOGNAME", "SHELL", "TMPDIR"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return env
}

// pickPort chooses below the range that the kernel hands to outgoing connections, because seconds
// pass before worker 0 listens, and one of those could take the port meanwhile.
func (b *Backend) pickPort() (int, error) {
	const first, count, tries = 20000, 9000, 100
	for range tries {
		port := first + rand.IntN(count)
		if slices.ContainsFunc(slices.Collect(maps.Values(b.gangs)), func(g *claim) bool { return g.Port == port }) {
			continue
		}
		if listener, err := net.Listen("tcp", fmt.Sprintf("%s:%d", loopback, port)); err == nil {
			return port, listener.Close()
		}
	}
	return 0, errors.New("no port from 20000 to 28999 is free on " + loopback)
}
