// Package local runs gangs as processes on this machine.
//
// Each gang has a supervisor process (supervise.go) and a folder. All that is known of a gang is in
// that folder, so the scheduler can be killed at any moment and find the truth again.
package local

import (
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
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/lockfile"
	"github.com/motley-scheduler/motley/internal/units"
)

// The files in a gang's folder.
const (
	lockName        = "lock"         // held for as long as the supervisor lives
	workersLockName = "workers.lock" // inherited by the workers, in case they outlive it
	mailboxName     = "mailbox"      // there while the Python package is listening for orders
	gateName        = "gate"         // empty while the gang stands by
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
	if err := makeGangDir(dir, launch.StandBy); err != nil {
		return err
	}
	orders, err := b.spawnSupervisor(gangOrder{
		Dir: dir, Workdir: launch.Spec.Dir, Grace: launch.Grace,
		Saves:   launch.Spec.Resumable != nil && *launch.Spec.Resumable && !launch.StandBy,
		Workers: workers(launch, devices, port, dir),
	})
	if err != nil {
		return err
	}
	b.gangs[launch.Gang] = &gang{orders: orders, devices: devices, port: port}
	return nil
}

// pickDevices gives a gang that stands by its own job's GPUs first, so that it keeps few from others.
func (b *Backend) pickDevices(launch backend.Launch) ([]device, error) {
	var picked []device
	for _, share := range launch.Shares {
		var own []device
		free := slices.Clone(b.machine.devices[share.Node])
		for id, g := range b.gangs {
			if launch.StandBy && id.Job == launch.Job {
				own = append(own, slices.DeleteFunc(slices.Clone(g.devices), func(d device) bool { return d.node != share.Node })...)
			}
			free = slices.DeleteFunc(free, func(d device) bool { return slices.Contains(g.devices, d) })
		}
		if free = append(own, free...); len(free) < share.GPUs {
			return nil, fmt.Errorf("node %s has %d free GPUs, not %d", b.machine.Cluster.Nodes[share.Node].Name, len(free), share.GPUs)
		}
		picked = append(picked, free[:share.GPUs]...)
	}
	return picked, nil
}

// spawnSupervisor takes the gang's lock first and hands it down, so the gang never looks ended before it has begun.
func (b *Backend) spawnSupervisor(order gangOrder) (io.Writer, error) {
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
	exit, err := readExit(dir, g.reports.crashes)
	if errors.Is(err, fs.ErrNotExist) {
		if orphans, err := lockfile.Held(filepath.Join(dir, workersLockName)); orphans || err != nil {
			post(dir, job.Order{Kind: job.Stop})
			return backend.Observation{Reports: reports}, err
		}
		// Under this process, a lost supervisor is a failure; retrying could go on for ever.
		exit, err = &backend.Exit{Interrupted: g.orders == nil, Failure: "its supervisor was killed, or could not write to " + dir}, nil
	}
	delete(b.gangs, id)
	return backend.Observation{Reports: reports, Exit: exit}, err
}

// Post implements backend.Backend.
func (b *Backend) Post(id backend.Gang, order job.Order) bool { return post(b.gangDir(id), order) }

func post(dir string, order job.Order) bool {
	mailbox, err := os.OpenFile(filepath.Join(dir, mailboxName), os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false
	}
	defer mailbox.Close()
	return json.NewEncoder(mailbox).Encode(order) == nil
}
