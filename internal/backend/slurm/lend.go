package slurm

import (
	"cmp"
	"slices"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
)

// fresh is the share of its time limit for which an allocation is as good as new.
const fresh = 0.1

// lot is an allocation's GPUs on one node.
type lot struct {
	*allocation
	group int
	host  string
	node  string // Motley's name
	gpus  int
}

// lots leaves out nodes that Slurm no longer lists.
func (b *Backend) lots(a *allocation) (lots []lot) {
	for i, g := range a.Groups {
		for _, host := range a.signs.agents(i) {
			if n, ok := b.nodes.index[device{host, g.GRES}]; ok {
				lots = append(lots, lot{a, i, host, b.nodes.cluster.Nodes[n].Name, g.GPUs})
			}
		}
	}
	return lots
}

// taken returns a lot's slots that are held by the gangs that count.
func (b *Backend) taken(l lot, counts func(backend.GangID) bool) map[int]bool {
	taken := map[int]bool{}
	for id, c := range b.gangs {
		for _, t := range c.Tickets {
			if t.Allocation == l.Request.ID && t.Group == l.group && t.Host == l.host && counts(id) {
				for _, slot := range t.Slots {
					taken[slot] = true
				}
			}
		}
	}
	return taken
}

func anyGang(backend.GangID) bool { return true }

func (b *Backend) isIdle(a *allocation) bool {
	for _, c := range b.gangs {
		if slices.ContainsFunc(c.Tickets, func(t ticket) bool { return t.Allocation == a.Request.ID }) {
			return false
		}
	}
	return true
}

// usable counts, of an allocation that is closing, only the GPUs that gangs are still on.
func (b *Backend) usable(l lot) int {
	if l.open() {
		return l.gpus
	}
	return len(b.taken(l, anyGang))
}

// loans returns the allocations that can be used, newest first.
func (b *Backend) loans() (loans []backend.Loan) {
	for _, a := range slices.Backward(b.allocations) {
		loan := backend.Loan{ID: a.Request.ID, Job: a.Request.Job, Nodes: map[string]backend.Holding{}, Idle: b.isIdle(a)}
		if loan.Idle && !a.open() {
			continue
		}
		for _, l := range b.lots(a) {
			loan.Nodes[l.node] = loan.Nodes[l.node].Plus(b.usable(l), a.Request.PerGPU)
		}
		loan.Ageing = loan.Idle && backend.Now() > a.began+fresh*a.Limit
		loans = append(loans, loan)
	}
	return loans
}

// Stock implements backend.Lender.
func (b *Backend) Stock() backend.Stock {
	defer b.lock()()
	stock := backend.Stock{Budget: b.Budget, Loans: b.loans(), Closed: map[string]bool{}}
	for i, n := range b.nodes.each {
		if n.unusable != "" {
			stock.Closed[b.nodes.cluster.Nodes[i].Name] = true
		}
	}
	for _, a := range b.allocations {
		if !a.granted() && a.returned == 0 {
			stock.Requests = append(stock.Requests, a.request(b.silence, b.refusal))
		}
		if a.Ended == 0 {
			stock.Spent += a.Request.GPUs()
		}
	}
	return stock
}

// Borrow implements backend.Lender.
func (b *Backend) Borrow(wants backend.Wants) (err error) {
	defer b.lock()()
	for _, a := range b.allocations {
		switch {
		case a.returned > 0:
		case slices.Contains(wants.Return, a.Request.ID):
			b.giveBack(a)
		case a.began > 0 && a.Ended == 0 && time.Since(a.renewed) > renewEvery && b.isIdle(a):
			a.renewed = time.Now()
			_ = a.folder.renew() // without that, it is asked for again
		}
	}
	for _, r := range wants.Ask {
		err = cmp.Or(err, b.create(r, wants.Avoid))
		notify(b.urgent)
	}
	return err
}

// withdrawOutdated drops the requests that an earlier process made under other settings, which may be why they wait.
func (b *Backend) withdrawOutdated() {
	spent := 0
	for _, pending := range []bool{false, true} {
		for _, a := range b.allocations {
			if a.Ended > 0 || a.returned > 0 || a.granted() == pending {
				continue
			}
			if pending && (a.Terms != b.terms() || spent+a.Request.GPUs() > b.Budget) {
				b.giveBack(a)
			} else {
				spent += a.Request.GPUs()
			}
		}
	}
}

func (b *Backend) giveBack(a *allocation) {
	_ = a.folder.sign(returned) // without the sign, scancel ends it
	a.returned = backend.Now()
	if !a.Sent {
		a.end("")
	} else if a.Ended == 0 {
		b.Logger.Info("giving GPUs back to Slurm", "slurm_job", a.Job)
	}
	notify(b.urgent)
}
