// Package local runs gangs as processes on this machine.
//
// Each gang has a supervisor process (supervise.go) and a folder. All that is known of a gang is in
// that folder, so the scheduler can be killed at any moment and find the truth again.
package local

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/lockfile"
	"github.com/motley-scheduler/motley/internal/units"
)

// The files in a gang's folder.
const (
	lockName        = "lock"         // held for as long as the supervisor lives
	workersLockName = "workers.lock" // inherited by the workers, in case they outlive it
	mailboxName     = "mailbox"      // there while the Python package is listening for a stop
	reportsName     = "reports.jsonl"
	exitName        = "exit.json"
)

// Backend implements backend.Backend.
type Backend struct {
	root       string
	machine    *Machine
	supervisor []string
	gangs      map[backend.Gang]*gang
	exited     chan struct{}
}

// gang is what this process remembers of a gang. Only a gang that it started has a supervisor to write to.
type gang struct {
	orders  io.Writer
	devices []device
	port    int
	reports reportReader
}

// New returns a backend that keeps its files under the absolute path root. Running the supervisor
// command must call Supervise.
func New(root string, machine *Machine, supervisor []string) *Backend {
	return &Backend{
		root: root, machine: machine, supervisor: supervisor,
		gangs: map[backend.Gang]*gang{}, exited: make(chan struct{}, 1),
	}
}

// JobDir returns the folder of a job's logs and checkpoints.
func JobDir(root string, id int64, name string) string {
	return filepath.Join(root, fmt.Sprintf("%d-%s", id, name))
}

func (b *Backend) gangDir(g backend.Gang) string {
	return filepath.Join(JobDir(b.root, g.Job, g.Name), fmt.Sprintf("start-%d", g.Generation))
}

// Exited implements backend.Backend.
func (b *Backend) Exited() <-chan struct{} { return b.exited }

// Start implements backend.Backend.
func (b *Backend) Start(launch backend.Launch) error {
	devices, err := b.pickDevices(launch)
	if err != nil {
		return err
	}
	port, err := b.pickPort()
	if err != nil {
		return err
	}
	dir := b.gangDir(launch.Gang)
	orders, err := b.spawnSupervisor(gangOrder{
		Dir: dir, Command: launch.Spec.Command, Workdir: launch.Spec.Dir, Grace: launch.Spec.Grace,
		Saves:   launch.Spec.Resumable != nil && *launch.Spec.Resumable,
		Workers: workerEnvironments(launch, devices, port, dir),
	})
	if err != nil {
		return err
	}
	b.gangs[launch.Gang] = &gang{orders: orders, devices: devices, port: port}
	return nil
}

func (b *Backend) pickDevices(launch backend.Launch) ([]device, error) {
	var picked []device
	for _, share := range launch.Shares {
		free := slices.Clone(b.machine.devices[share.Node])
		for _, g := range b.gangs {
			free = slices.DeleteFunc(free, func(d device) bool { return slices.Contains(g.devices, d) })
		}
		if len(free) < share.GPUs {
			return nil, fmt.Errorf("node %s has %d free GPUs, not %d", b.machine.Cluster.Nodes[share.Node].Name, len(free), share.GPUs)
		}
		picked = append(picked, free[:share.GPUs]...)
	}
	return picked, nil
}

// spawnSupervisor takes the gang's lock first and hands it down, so the gang never looks ended before it has begun.
func (b *Backend) spawnSupervisor(order gangOrder) (io.Writer, error) {
	if err := os.MkdirAll(filepath.Dir(order.Dir), 0o700); err != nil {
		return nil, err
	}
	// A folder that is already there would pass off another run's files as this gang's.
	if err := os.Mkdir(order.Dir, 0o700); err != nil {
		return nil, err
	}
	lock, err := lockfile.Acquire(filepath.Join(order.Dir, lockName))
	if err != nil {
		return nil, err
	}
	defer lock.Close()

	cmd := exec.Command(b.supervisor[0], b.supervisor[1:]...)
	cmd.ExtraFiles = []*os.File{lock}
	// Its own session keeps the terminal's Ctrl-C from reaching the workers except through us.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	orders, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // the exit file says how it went
		select {
		case b.exited <- struct{}{}:
		default:
		}
	}()
	return orders, json.NewEncoder(orders).Encode(order)
}

// Stop implements backend.Backend. A gang from an earlier process began to stop when that process ended.
func (b *Backend) Stop(id backend.Gang, grace units.Seconds) {
	if g := b.gangs[id]; g != nil && g.orders != nil {
		_ = json.NewEncoder(g.orders).Encode(stopOrder{Grace: grace}) // fails only if the gang has ended
	}
}

// Observe implements backend.Backend.
func (b *Backend) Observe(id backend.Gang) (backend.Observation, error) {
	if b.gangs[id] == nil {
		b.gangs[id] = &gang{}
	}
	g, dir := b.gangs[id], b.gangDir(id)
	// The lock is looked at first, so that an ended gang's reports are all there to read.
	alive, err := lockfile.Held(filepath.Join(dir, lockName))
	if err != nil {
		return backend.Observation{}, err
	}
	reports, err := g.reports.read(filepath.Join(dir, reportsName))
	if err != nil || alive {
		return backend.Observation{Reports: reports}, err
	}
	exit, err := readExit(dir, g.reports.crashed)
	if errors.Is(err, fs.ErrNotExist) {
		if orphans, err := lockfile.Held(filepath.Join(dir, workersLockName)); orphans || err != nil {
			postStop(dir)
			return backend.Observation{Reports: reports}, err
		}
		// Under this process, a lost supervisor is a failure; retrying could go on for ever.
		exit, err = &backend.Exit{Interrupted: g.orders == nil, Failure: "its supervisor was killed, or could not write to " + dir}, nil
	}
	delete(b.gangs, id)
	return backend.Observation{Reports: reports, Exit: exit}, err
}

// readExit blames the first worker that reported a crash, or else the first that was seen to fail.
func readExit(dir string, crashed []int) (*backend.Exit, error) {
	text, err := os.ReadFile(filepath.Join(dir, exitName))
	if err != nil {
		return nil, err
	}
	var outcome gangOutcome
	if json.Unmarshal(text, &outcome) != nil {
		return nil, fs.ErrNotExist // cut short by a crash of the machine
	}
	exit := &backend.Exit{Interrupted: outcome.Interrupted}
	if len(outcome.Failures) == 0 {
		return exit, nil
	}
	culprit := outcome.Failures[0]
	if len(crashed) > 0 && !culprit.Signalled {
		culprit = workerFailure{Rank: crashed[0], How: "raised an exception"}
	}
	exit.Failure = fmt.Sprintf("worker %d %s", culprit.Rank, culprit.How)
	exit.Log = logPath(dir, culprit.Rank)
	exit.LogTail = tail(exit.Log)
	return exit, nil
}

// postStop asks the Python package to save and stop, and reports whether it was listening.
func postStop(dir string) bool {
	mailbox, err := os.OpenFile(filepath.Join(dir, mailboxName), os.O_WRONLY, 0)
	if err != nil {
		return false
	}
	defer mailbox.Close()
	_, err = mailbox.WriteString("stop\n")
	return err == nil
}

func logPath(dir string, rank int) string {
	return filepath.Join(dir, fmt.Sprintf("worker-%d.log", rank))
}

// tail returns the last lines of a log, or nothing if it cannot be read.
func tail(path string) string {
	const mostBytes, mostLines = 4096, 15
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	_, _ = file.Seek(-mostBytes, io.SeekEnd) // a shorter file is read from its start
	text, _ := io.ReadAll(file)
	lines := bytes.Split(bytes.TrimRight(text, "\n"), []byte("\n"))
	return string(bytes.Join(lines[max(0, len(lines)-mostLines):], []byte("\n")))
}
