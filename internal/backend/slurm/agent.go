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
	// running has the parts whose supervisors live, and told those that have been signalled.
	running map[*os.Process]ticket
	told    map[*os.Process]bool
	ended   chan *os.Process
}

func runAgent(self []string, f folder, group string) (err error) {
	terminate := make(chan os.Signal, 1)
	signal.Notify(terminate, syscall.SIGTERM)
	a := agent{
		self: self, folder: f, host: os.Getenv("SLURMD_NODENAME"), devices: strings.FieldsFunc(os.Getenv("CUDA_VISIBLE_DEVICES"), func(r rune) bool { return r == ',' }),
		running: map[*os.Process]ticket{}, told: map[*os.Process]bool{}, ended: make(chan *os.Process),
	}
	if a.group, err = strconv.Atoi(group); err != nil {
		return err
	}
	if err := f.sign(fmt.Sprint(agentSign, a.group, "-", a.host)); err != nil {
		return err
	}
	// own has the signs that it has made, or could not.
	var own signs
	for tick := time.Tick(lookEvery); ; {
		listed, err := f.signs()
		if errors.Is(err, os.ErrNotExist) {
			listed = signs{broken}
		}
		listed = append(listed, own...)
		if listed.closed() && len(a.running) == 0 {
			return nil
		}
		made := a.startNew()
		a.enforce(listed)
		if made == "" {
			select {
			case <-tick:
			case <-terminate:
				made = signalled
			case process := <-a.ended:
				// Only the end of the allocation can rid the node of a lost supervisor's workers.
				if t := a.running[process]; !t.spent() && !listed.has(signalled) {
					made = broken
				}
				delete(a.running, process)
				delete(a.told, process)
			}
		}
		if made != "" {
			own = append(own, made)
			_ = f.sign(made)
		}
	}
}

// startNew returns broken if a supervisor could not be started.
func (a *agent) startNew() (sign string) {
	for issued, _ := a.folder.tickets(); a.read < len(issued); a.read++ {
		t := issued[a.read]
		if t.Group != a.group || t.Host != a.host {
			continue
		}
		var devices []string
		for _, slot := range t.Slots {
			// Slurm names no devices where gres.conf gives it no files.
			devices = append(devices, strconv.Itoa(slot))
			if slot < len(a.devices) {
				devices[len(devices)-1] = a.devices[slot]
			}
		}
		cmd := exec.Command(a.self[0], slices.Concat(a.self[1:], []string{partRole, string(t.Gang), strconv.Itoa(t.Part)})...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "CUDA_VISIBLE_DEVICES="+strings.Join(devices, ",")), os.Stderr
		if err := cmd.Start(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			sign = broken
			continue
		}
		a.running[cmd.Process] = t
		go func() {
			_ = cmd.Wait() // the exit file says how it went
			a.ended <- cmd.Process
		}()
	}
	return sign
}

// enforce stops the gangs of an allocation that is ending. Near the time limit, one that cannot save runs on, as it may yet finish.
func (a *agent) enforce(listed signs) {
	for process, t := range a.running {
		if !a.told[process] && (listed.has(signalled, broken) || listed.has(nearLimit) && saves(t.Gang)) {
			a.told[process] = process.Signal(syscall.SIGTERM) == nil
		}
	}
}

func saves(f supervisor.Folder) bool {
	var order supervisor.Order
	return f.ReadSlip(orderName, &order) && order.Saves || f.StandsBy() || f.Post(job.Order{Kind: job.Stop})
}
