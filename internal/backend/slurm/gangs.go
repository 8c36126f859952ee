package slurm

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

// The backend's own files in a gang's folder.
const (
	claimName   = "slurm.json" // once it is there, the gang has been started
	orderName   = "order.json"
	meetingName = "meeting.json"
)

// claim is where a gang runs. Its JSON form is stored.
type claim struct {
	Version   int           `json:"version"`
	Submitted units.Seconds `json:"submitted_s"`
	Started   units.Seconds `json:"started_s"`
	Tickets   []ticket      `json:"tickets"` // one for each part

	issued bool
	// stopped is set once the loop has asked for that, and cutOff once the parts have been told that one is lost.
	stopped, cutOff bool
	// ended is when its last part was first seen to have ended.
	ended time.Time
}

func (b *Backend) folder(id backend.GangID) supervisor.Folder { return supervisor.FolderOf(b.Jobs, id) }

// Start implements backend.Backend.
func (b *Backend) Start(launch backend.Launch) error {
	defer b.lock()()
	f := b.folder(launch.GangID)
	c := &claim{Version: formatVersion, Submitted: launch.Submitted, Started: backend.Now()}
	if earlier := (claim{}); readFile(f.Path(claimName), &earlier) == nil {
		if earlier.Submitted != launch.Submitted {
			return fmt.Errorf("%s is left from another run; remove it", f)
		}
		b.gangs[launch.GangID] = &earlier // the database is from a backup, and this start came after it
		return nil
	}
	order, id := supervisor.NewOrder(&launch, f, "cuda", f.Checkpoints()), newID()
	order.Parts, order.LogLimit = nil, b.LogLimit
	for _, share := range launch.Shares {
		if share.Node >= len(b.nodes.each) {
			return errors.New("the nodes have just changed")
		}
		tickets, err := b.pickSlots(&launch, b.nodes.cluster.Nodes[share.Node].Name, share.GPUs)
		if err != nil {
			return err
		}
		for _, t := range tickets {
			t.Claim, t.Gang, t.Part = id, f, len(c.Tickets)
			c.Tickets, order.Parts = append(c.Tickets, t), append(order.Parts, len(t.Slots))
		}
	}
	if err := order.Prepare(launch.Program()); err != nil {
		return err
	}
	if err := errors.Join(f.WriteSlip(orderName, os.O_CREATE, order), f.WriteSlip(meetingName, os.O_CREATE, meeting{})); err != nil {
		return err
	}
	if err := replaceFile(f.Path(claimName), c); err != nil {
		return err
	}
	b.gangs[launch.GangID] = c
	_ = b.issue(c) // Observe tries again
	return nil
}

// pickSlots keeps a node's share within as few allocations as it can. A gang that stands by gets its own job's GPUs
// first, so that it keeps few from others.
func (b *Backend) pickSlots(launch *backend.Launch, node string, gpus int) (tickets []ticket, err error) {
	type choice struct {
		lot
		own, free []int
	}
	var choices []choice
	for _, a := range slices.Backward(b.allocations) { // the newest has the most time left
		for _, l := range b.lots(a) {
			if l.node != node || !a.open() {
				continue
			}
			c := choice{lot: l}
			all, others := b.taken(l, anyGang), b.taken(l, func(id backend.GangID) bool { return !launch.StandBy || id.Job != launch.Job })
			for slot := range l.gpus {
				if !all[slot] {
					c.free = append(c.free, slot)
				} else if !others[slot] {
					c.own = append(c.own, slot)
				}
			}
			choices = append(choices, c)
		}
	}
	wanted := gpus
	suits := func(c choice) int {
		if has, needs := c.Request.PerGPU, launch.Entry.PerGPU; max(1, has.CPUs) < needs.CPUs || has.Memory < needs.Memory {
			return 0
		}
		return min(wanted, len(c.own)+len(c.free))
	}
	slices.SortStableFunc(choices, func(x, y choice) int { return cmp.Or(len(y.own)-len(x.own), suits(y)-suits(x)) })
	for _, c := range choices {
		if slots := slices.Concat(c.own, c.free); gpus > 0 && len(slots) > 0 {
			slots = slots[:min(gpus, len(slots))]
			tickets, gpus = append(tickets, ticket{Allocation: c.Request.ID, Group: c.group, Host: c.host, Slots: slots}), gpus-len(slots)
		}
	}
	if gpus > 0 {
		return nil, fmt.Errorf("of the %d GPUs on %s, %d are no longer held in Slurm", wanted, node, gpus)
	}
	return tickets, nil
}

// issue hands out the tickets that a killed process, or a full disk, may have kept back.
func (b *Backend) issue(c *claim) (err error) {
	for _, t := range c.Tickets {
		if a := b.allocation(t.Allocation); !c.issued && a != nil && a.Ended == 0 {
			err = cmp.Or(err, a.folder.issue(t))
		}
	}
	c.issued = err == nil
	return err
}

// Release implements backend.Backend.
func (b *Backend) Release(id backend.GangID) error { return b.folder(id).Release() }

// Post implements backend.Backend.
func (b *Backend) Post(id backend.GangID, order job.Order) bool { return b.folder(id).Post(order) }

// Stop implements backend.Backend.
func (b *Backend) Stop(id backend.GangID, grace units.Seconds) error {
	defer b.lock()()
	if c := b.gangs[id]; c != nil {
		c.stopped = true
	}
	return b.folder(id).Stop(grace)
}
