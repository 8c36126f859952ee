package slurm

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
)

// meeting is where rank 0 listens. Only its node can tell which port is free.
type meeting struct {
	Address string `json:"address,omitempty"`
	Port    int    `json:"port,omitempty"`
}

// runPart is the supervisor of one part of a gang.
func runPart(f supervisor.Folder, part string) error {
	terminate, interrupt := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(terminate, syscall.SIGTERM)
	var order supervisor.Order
	var c claim
	index, err := strconv.Atoi(part)
	_, _ = os.ReadDir(string(f)) // NFS may remember an earlier folder of this name
	if err = errors.Join(err, readFile(f.Path(orderName), &order), readFile(f.Path(claimName), &c)); err != nil {
		return err
	}
	go func() {
		<-terminate
		close(interrupt)
		if len(c.Tickets) > 1 && !f.Stopped() {
			_ = f.Stop(order.Grace) // parts in other allocations have had no signal
		}
	}()
	var at meeting
	if index == 0 {
		if at, err = host(f, c); err != nil {
			return err
		}
	}
	for ; at.Port == 0 && !isClosed(interrupt) && !f.Overdue() && !f.Lacks(claimName); f.ReadSlip(meetingName, &at) {
		time.Sleep(lookEvery / 5)
	}
	order.Address, order.Port = at.Address, at.Port
	_, err = supervisor.Run(order, supervisor.Part{Index: index, Environment: workerEnvironment(c, index), Interrupt: interrupt, SignalledAlike: true})
	return err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// host chooses the meeting, and tells the other parts.
func host(f supervisor.Folder, c claim) (at meeting, err error) {
	at.Address = supervisor.Loopback
	if slices.ContainsFunc(c.Tickets, func(t ticket) bool { return t.Host != c.Tickets[0].Host }) {
		if at.Address, err = os.Hostname(); err != nil {
			return at, err
		}
	}
	if at.Port, err = supervisor.FreePort(at.Address, nil); err != nil {
		return at, err
	}
	return at, f.WriteSlip(meetingName, 0, at)
}

// workerEnvironment has none of Slurm's variables. They describe the agent's step, and libraries would take ranks from them.
func workerEnvironment(c claim, part int) []string {
	// Slurm numbers a node's GPUs as the driver does, and CUDA by default puts the fastest first.
	env := append(job.ServiceEnvironment(os.Environ()), "CUDA_VISIBLE_DEVICES="+os.Getenv("CUDA_VISIBLE_DEVICES"), "CUDA_DEVICE_ORDER=PCI_BUS_ID")
	// Slurm may hide one allocation's GPUs from another's, so NCCL must not try to join them directly.
	if t := c.Tickets[part]; slices.ContainsFunc(c.Tickets, func(other ticket) bool { return other.Host == t.Host && other.Part != part }) {
		env = append(env, fmt.Sprintf("NCCL_HOSTID=%s-%d", t.Host, part))
	}
	return env
}
