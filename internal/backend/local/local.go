// Package local runs gangs as processes on this machine.
//
// Each gang has a supervisor process and a folder. All that is known of a gang is in
// that folder, so the scheduler can be killed at any moment and find the truth again.
package local

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/lockfile"
	"github.com/motley-scheduler/motley/internal/units"
)

// What this backend adds to a gang's folder.
const (
	lockName = "lock" // held for as long as the supervisor lives
	// workersLockName is inherited by the workers, in case they outlive the supervisor. It is made just
	// before them, so a gang without it has never run.
	workersLockName = "workers.lock"
	claimName       = "claim.json"
)

// Backend implements backend.Backend.
type Backend struct {
	root    string
	machine *Machine
	command []string
	service Service
	gangs   map[backend.GangID]*claim
	changed chan struct{}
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
	Version   int           `json:"version"`
	Submitted units.Seconds `json:"submitted_s"`
	Devices   []device      `json:"devices"`
	Port      int           `json:"port"`
	// gone is made once this process has known its supervisor to live, and closed when that has exited.
	gone chan struct{}
}

// New returns a backend that keeps its files under the absolute path root. Running the command must call Supervise.
func New(root string, machine *Machine, command []string, service Service) *Backend {
	return &Backend{
		root: root, machine: machine, command: command, service: service,
		gangs: map[backend.GangID]*claim{}, changed: make(chan struct{}, 1),
	}
}

// Inventory implements backend.Backend.
func (b *Backend) Inventory() backend.Inventory { return backend.Inventory{Cluster: b.machine.Cluster} }

// Changed implements backend.Backend.
func (b *Backend) Changed() <-chan struct{} { return b.changed }

// Start implements backend.Backend.
func (b *Backend) Start(launch backend.Launch) error {
	folder := b.folder(launch.GangID)
	if earlier := (claim{}); hasRun(folder) {
		if folder.ReadSlip(claimName, &earlier) && earlier.Submitted == launch.Submitted {
			b.adopt(launch.GangID) // the database is from a backup, and this start came after it
			return nil
		}
		return fmt.Errorf("%s is left from another run; remove it", folder)
	}
	devices, err := b.pickDevices(launch)
	if err != nil {
		return err
	}
	c := &claim{Version: 1, Submitted: launch.Submitted, Devices: devices}
	if c.Port, err = supervisor.FreePort(supervisor.Loopback, b.holdsPort); err != nil {
		return err
	}
	order := b.order(&launch, c)
	if err := order.Prepare(launch.Program()); err != nil {
		return err
	}
	if err := folder.WriteSlip(claimName, os.O_CREATE, c); err != nil {
		return err
	}
	if err := b.spawnSupervisor(c, order); err != nil {
		return err
	}
	b.gangs[launch.GangID] = c
	return nil
}

func (b *Backend) folder(id backend.GangID) supervisor.Folder { return supervisor.FolderOf(b.root, id) }

func hasRun(folder supervisor.Folder) bool { return !folder.Lacks(workersLockName) }

func (b *Backend) holdsPort(port int) bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(b.gangs)), func(c *claim) bool { return c.Port == port })
}

// order has one part, however many nodes this machine is cut into.
func (b *Backend) order(launch *backend.Launch, c *claim) supervisor.Order {
	kind, folder := "cpu", b.folder(launch.GangID)
	var visible []string
	for _, d := range c.Devices {
		if d.CUDA != "" {
			visible, kind = append(visible, d.CUDA), "cuda"
		}
	}
	order := supervisor.NewOrder(launch, folder, kind, folder.Checkpoints())
	order.Parts, order.Address, order.Port, order.LogLimit = []int{len(c.Devices)}, supervisor.Loopback, c.Port, b.service.LogLimit
	// As under torchrun, each worker sees the whole gang's GPUs, and takes the one at LOCAL_RANK.
	order.Env["CUDA_VISIBLE_DEVICES"] = strings.Join(visible, ",")
	order.Env["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID" // the order of nvidia-smi's indices
	if kind == "cpu" {                            // a slot is one core, even in a gang of one
		order.Env["OMP_NUM_THREADS"] = cmp.Or(order.Env["OMP_NUM_THREADS"], os.Getenv("OMP_NUM_THREADS"), "1")
	}
	return order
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
		free = append(own, free...)
		if len(free) < share.GPUs {
			return nil, fmt.Errorf("node %s has %d free GPUs, not %d", b.machine.Cluster.Nodes[share.Node].Name, len(free), share.GPUs)
		}
		picked = append(picked, free[:share.GPUs]...)
	}
	return picked, nil
}

// spawnSupervisor takes the gang's lock first and hands it down, so the gang never looks ended before it has begun.
func (b *Backend) spawnSupervisor(c *claim, order supervisor.Order) error {
	lock, err := lockfile.Acquire(order.Folder.Path(lockName))
	if err != nil {
		return err
	}
	defer lock.Close()

	cmd := exec.Command(b.command[0], b.command[1:]...)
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
	_ = json.NewEncoder(input).Encode(handover{order, b.service.Outlive})
	return nil
}

// adopt learns of a gang that an earlier process started.
func (b *Backend) adopt(id backend.GangID) {
	b.gangs[id] = &claim{}
	b.folder(id).ReadSlip(claimName, b.gangs[id])
}

// Release implements backend.Backend.
func (b *Backend) Release(id backend.GangID) error { return b.folder(id).Release() }

// Stop implements backend.Backend.
func (b *Backend) Stop(id backend.GangID, grace units.Seconds) error { return b.folder(id).Stop(grace) }

// Post implements backend.Backend.
func (b *Backend) Post(id backend.GangID, order job.Order) bool { return b.folder(id).Post(order) }

// Check implements backend.Backend.
func (*Backend) Check(spec *job.Spec) error { return supervisor.CheckRunnable(spec) }

// Log implements backend.Backend.
func (b *Backend) Log(_ context.Context, id backend.GangID, rank int, offset int64, most int) ([]byte, int64, error) {
	return b.folder(id).Log(rank, offset, most, b.service.LogLimit)
}

// Forget implements backend.Backend.
func (b *Backend) Forget(id int64, name string) error { return supervisor.Forget(b.root, id, name) }
