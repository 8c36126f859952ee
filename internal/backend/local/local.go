// Package local runs gangs as processes on this machine.
//
// Each gang has a supervisor process (supervise.go) and a folder (folder.go). All that is known of a gang is in
// that folder, so the scheduler can be killed at any moment and find the truth again.
package local

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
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

// Backend implements backend.Backend.
type Backend struct {
	root       string
	machine    *Machine
	supervisor []string
	service    Service
	gangs      map[backend.Gang]*claim
	changed    chan struct{}
}

// Service is how gangs differ under a service. Its zero value suits motley run.
type Service struct {
	// Outlive has gangs carry on when the scheduler ends. They get only a little of its environment.
	Outlive bool
	// LogLimit is the bytes to keep of each worker's output; 0 for all.
	LogLimit int64
}

// claim is what a gang has to itself.
type claim struct {
	Submitted units.Seconds `json:"submitted_s"`
	Devices   []device      `json:"devices"`
	Port      int           `json:"port"`
	// gone is made once this process has known its supervisor to live, and closed when that has exited.
	gone chan struct{}
}

// New returns a backend that keeps its files under the absolute path root. Running the supervisor
// command must call Supervise.
func New(root string, machine *Machine, supervisor []string, service Service) *Backend {
	return &Backend{
		root: root, machine: machine, supervisor: supervisor, service: service,
		gangs: map[backend.Gang]*claim{}, changed: make(chan struct{}, 1),
	}
}

// Inventory implements backend.Backend.
func (b *Backend) Inventory() backend.Inventory { return backend.Inventory{Cluster: b.machine.Cluster} }

// Changed implements backend.Backend.
func (b *Backend) Changed() <-chan struct{} { return b.changed }

// Start implements backend.Backend.
func (b *Backend) Start(launch backend.Launch) error {
	dir := b.gangDir(launch.Gang)
	if earlier := (claim{}); hasRun(dir) {
		if readSlip(dir, claimName, &earlier) && earlier.Submitted == launch.Submitted {
			b.adopt(launch.Gang) // the database is from a backup, and this start came after it
			return nil
		}
		return fmt.Errorf("%s is left from another run; remove it", dir)
	}
	devices, err := b.pickDevices(launch)
	if err != nil {
		return err
	}
	c := &claim{Submitted: launch.Submitted, Devices: devices}
	if c.Port, err = b.pickPort(); err != nil {
		return err
	}
	if err := makeGangDir(dir, c, launch.StandBy); err != nil {
		return err
	}
	if program := launch.Entry.Program; program != nil {
		if err := os.WriteFile(filepath.Join(dir, programName), program.JSON(), 0o600); err != nil {
			return err
		}
	}
	if err := b.spawnSupervisor(c, gangOrder{
		Dir: dir, Workdir: launch.Spec.Dir, Grace: launch.Grace, Service: b.service,
		Saves:   launch.Spec.Resumable != nil && *launch.Spec.Resumable && !launch.StandBy,
		Workers: workers(launch, devices, c.Port, dir),
	}); err != nil {
		return err
	}
	b.gangs[launch.Gang] = c
	return nil
}

// pickDevices gives a gang that stands by its own job's GPUs first, so that it keeps few from others.
func (b *Backend) pickDevices(launch backend.Launch) ([]device, error) {
	var picked []device
	for _, share := range launch.Shares {
		var own, free []device
		for _, d := range b.machine.devices[share.Node] {
			ours, others := false, false
			for id, c := range b.gangs {
				if slices.Contains(c.Devices, d) {
					mayShare := launch.StandBy && id.Job == launch.Job
					ours, others = ours || mayShare, others || !mayShare
				}
			}
			if ours && !others {
				own = append(own, d)
			} else if !others {
				free = append(free, d)
			}
		}
		if free = append(own, free...); len(free) < share.GPUs {
			return nil, fmt.Errorf("node %s has %d free GPUs, not %d", b.machine.Cluster.Nodes[share.Node].Name, len(free), share.GPUs)
		}
		picked = append(picked, free[:share.GPUs]...)
	}
	return picked, nil
}

// spawnSupervisor takes the gang's lock first and hands it down, so the gang never looks ended before it has begun.
func (b *Backend) spawnSupervisor(c *claim, order gangOrder) error {
	lock, err := lockfile.Acquire(filepath.Join(order.Dir, lockName))
	if err != nil {
		return err
	}
	defer lock.Close()

	cmd := exec.Command(b.supervisor[0], b.supervisor[1:]...)
	cmd.ExtraFiles = []*os.File{lock}
	// Its own session keeps the terminal's Ctrl-C from reaching the workers except through us.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := cmd.StdinPipe() // it stays open until the supervisor or this process ends
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	b.watch(c, func() { _ = cmd.Wait() }) // the exit file says how it went
	// If this fails, the supervisor has ended, and Observe tells whether anything ran.
	_ = json.NewEncoder(input).Encode(order)
	return nil
}

// adopt learns of a gang that an earlier process started.
func (b *Backend) adopt(id backend.Gang) {
	b.gangs[id] = &claim{}
	readSlip(b.gangDir(id), claimName, b.gangs[id])
}

// Release implements backend.Backend.
func (b *Backend) Release(id backend.Gang) error {
	// Growing the file needs no room on the disk, and never leaves it empty again.
	return os.Truncate(filepath.Join(b.gangDir(id), gateName), 1)
}

// Stop implements backend.Backend.
func (b *Backend) Stop(id backend.Gang, grace units.Seconds) error {
	if err := writeSlip(b.gangDir(id), stopName, stopOrder{Grace: grace}); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil // without the file, the supervisor stops by itself
}

// Post implements backend.Backend.
func (b *Backend) Post(id backend.Gang, order job.Order) bool { return post(b.gangDir(id), order) }

func post(dir string, order job.Order) bool {
	path := filepath.Join(dir, mailboxName)
	line, _ := json.Marshal(order) // plain fields cannot fail
	if posted, _ := os.ReadFile(path); order.Number > 0 && bytes.Contains(posted, line) {
		return true
	}
	mailbox, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false
	}
	defer mailbox.Close()
	_, err = mailbox.Write(append(line, '\n'))
	return err == nil
}
