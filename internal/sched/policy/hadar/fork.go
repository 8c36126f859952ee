package hadar

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// fork hands the GPUs that no job's own gang needs to copies, at most one of a job on a node.
// Copies that are running carry on where they can, and new ones go to the jobs first in the queue.
func fork(state *sched.State, ledger *sched.Ledger, queue []*bidder, assignments []sched.Assignment) {
	var families []*family
	for _, b := range queue {
		if next := &assignments[b.index]; b.Forkable && next.Held() {
			f := &family{bidder: b, state: state, ledger: ledger, next: next}
			f.rates = []float64{f.rate(next.Allocation)}
			families = append(families, f)
			for _, gang := range b.Copies {
				if ledger.Fits(gang) && !f.overlaps(gang) && f.rate(gang) > 0 {
					f.adopt(gang)
				}
			}
		}
	}
	for _, f := range families {
		f.spread()
	}
}

// family is a job's gang and its copies.
type family struct {
	*bidder
	state  *sched.State
	ledger *sched.Ledger
	next   *sched.Assignment
	rates  []float64
}

func (f *family) rate(gang sched.Allocation) float64 {
	if step, ok := f.Menu.Step(f.state.Cluster, gang); ok {
		return float64(1 / step)
	}
	return 0
}

func (f *family) overlaps(gang sched.Allocation) bool {
	return slices.ContainsFunc(gang.Shares, func(s sched.Share) bool {
		return f.next.On(s.Node) > 0 || slices.ContainsFunc(f.next.Copies, func(c sched.Allocation) bool { return c.On(s.Node) > 0 })
	})
}

func (f *family) adopt(gang sched.Allocation) {
	f.ledger.Take(gang)
	f.next.Copies, f.rates = append(f.next.Copies, gang), append(f.rates, f.rate(gang))
}

// spread adds copies, fastest first, while they fit and bring the job's end nearer.
func (f *family) spread() {
	// The rest of each node that the job is on is held aside, so that the ledger looks elsewhere.
	var aside sched.Allocation
	f.ledger.SetAside(&aside, f.next.Shares)
	for _, gang := range f.next.Copies {
		f.ledger.SetAside(&aside, gang.Shares)
	}
	for _, option := range f.options {
		for f.ledger.Free(option.Type) > 0 && f.gainsFrom(option) {
			gang, ok := f.ledger.FindMixing(option)
			if !ok {
				break
			}
			f.adopt(gang)
			f.ledger.SetAside(&aside, gang.Shares)
		}
	}
	f.ledger.Release(aside)
}

// gainsFrom reports whether one more copy would repay the merging, and start before the job ends.
func (f *family) gainsFrom(option *sched.Option) bool {
	before := sched.DefaultForking.Rate(f.rates...)
	after := sched.DefaultForking.Rate(append(f.rates, float64(1/option.Step))...)
	running := f.next.Equal(f.Current)
	return after > before && (!running || f.Warmup+f.steps/units.Seconds(before) > f.Restart)
}
