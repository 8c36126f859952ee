package slurm

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
)

// agent runs, on one node of an allocation, the parts that it is given tickets for.
type agent struct {
	self    []string
	folder  folder
	group   int
	host    string
	devices []string // as Slurm names them for CUDA
	read    int      // the number of tickets that it has seen
	// running has the parts whose supervisors live, and stopping those that were sent SIGTERM.
	running  map[*os.Process]ticket
	stopping map[*os.Process]bool
	ended    chan *os.Process
}

func runAgent(self []string, f folder, group string) (err error) {
	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, syscall.SIGTERM)
	a := agent{
		self: self, folder: f, host: os.Getenv("SLURMD_NODENAME"), devices: strings.FieldsFunc(os.Getenv("CUDA_VISIBLE_DEVICES"), func(r rune) bool { return r == ',' }),
		running: map[*os.Process]ticket{}, stopping: map[*os.Process]bool{}, ended: make(chan *os.Process),
	}
	if a.group, err = strconv.Atoi(group); err != nil {
		return err
	}
	if err := f.mark(fmt.Sprint(agentPrefix, a.group, "-", a.host)); err != nil {
		return err
	}
	// own has the markers that it has made, or failed to.
	var own markers
	closeAs := func(marker string) {
		own = append(own, marker)
		_ = f.mark(marker)
	}
	for tick := time.Tick(checkEvery); ; {
		listed, err := f.markers()
		if errors.Is(err, os.ErrNotExist) {
			listed = markers{broken}
		}
		listed = append(listed, own...)
		if listed.closed() && len(a.running) == 0 {
			return nil
		}
		if err := a.startNew(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			closeAs(broken)
		}
		a.enforce(listed)
		select {
		case <-tick:
		case <-terminate:
			closeAs(signalled)
		case process := <-a.ended:
			// Only the end of the allocation can rid the node of a lost supervisor's workers.
			if a.running[process].live() && !listed.has(signalled) {
				closeAs(broken)
			}
			delete(a.running, process)
			delete(a.stopping, process)
		}
	}
}

// startNew starts a supervisor for each new ticket of its node.
func (a *agent) startNew() (failed error) {
	issued, _ := a.folder.tickets()
	for ; a.read < len(issued); a.read++ {
		t := issued[a.read]
		if t.Group != a.group || t.Host != a.host {
			continue
		}
		var devices []string
		for _, slot := range t.Slots {
			if slot < len(a.devices) {
				devices = append(devices, a.devices[slot])
			} else { // Slurm names no devices where gres.conf gives it no files
				devices = append(devices, strconv.Itoa(slot))
			}
		}
		cmd := exec.Command(a.self[0], slices.Concat(a.self[1:], []string{partRole, string(t.Gang), strconv.Itoa(t.Part)})...)
		cmd.Env = append(os.Environ(), "CUDA_VISIBLE_DEVICES="+strings.Join(devices, ","))
		cmd.Stderr = os.Stderr
		if err := cmd.Start(); err != nil {
			failed = errors.Join(failed, err)
			continue
		}
		a.running[cmd.Process] = t
		go func() {
			_ = cmd.Wait() // the exit file says how it went
			a.ended <- cmd.Process
		}()
	}
	return failed
}

// enforce stops the gangs of an allocation that is ending. Near the time limit, one that cannot save runs on, as it may yet finish.
func (a *agent) enforce(listed markers) {
	for process, t := range a.running {
		if !a.stopping[process] && (listed.has(signalled, broken) || listed.has(nearLimit) && canSave(t.Gang)) {
			a.stopping[process] = process.Signal(syscall.SIGTERM) == nil
		}
	}
}

// canSave reports whether a gang loses nothing by a stop. It asks the Python package to stop, if that is listening.
func canSave(f supervisor.Folder) bool {
	var order supervisor.Order
	return supervisor.ReadJSON(f.Path(orderName), &order) == nil && order.Saves || f.StandsBy() || f.Post(job.Order{Kind: job.Stop})
}
