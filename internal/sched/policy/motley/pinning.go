package motley

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// A job that cannot resume is stuck with its first allocation, and so is everyone else. This file
// looks ahead for both.

// release is GPUs that a running job is expected to give up.
type release struct {
	after  units.Seconds
	pinned bool
	sched.Share
}

// releases lists them soonest first.
func (r *round) releases() (all []release) {
	for i := range r.Jobs {
		job := &r.Jobs[i]
		if step, running := r.memories[i].currentStep(r.Cluster, job); running {
			steps, _ := r.stepsLeft(job)
			for _, share := range job.Current.Shares {
				all = append(all, release{job.Warmup + units.Seconds(steps)*step, job.Pinned(), share})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b release) int { return cmp.Compare(a.after, b.after) })
	return all
}

// ruleOutPoorStarts keeps a job that cannot resume from a slow option when waiting for a faster one
// would finish it much sooner. What it has waited already counts against waiting more, as others may
// take the GPUs first, or hold them longer than expected. Jobs book what they count on in order of
// arrival, so that a long queue does not all wait for the same fast GPU. No GPU is left idle on a guess.
func (r *round) ruleOutPoorStarts() {
	const tolerance = 1.25
	var freeAfter [][]units.Seconds
	for _, b := range r.all {
		if b.Resumable || b.SpeedsGuessed || b.Menu.Options[0].Step == b.Menu.Options[len(b.Menu.Options)-1].Step {
			continue
		}
		if freeAfter == nil {
			freeAfter = r.freeAfter()
		}
		soonest, waited := b.bookSoonest(freeAfter), r.Now-b.Since
		slowest := (tolerance*soonest + waited - b.Restart) / units.Seconds(b.steps)
		if slowest < b.Menu.Options[len(b.Menu.Options)-1].Step {
			b.slowest = min(b.slowest, slowest)
			b.holdingOut = true
		}
	}
}

// bookSoonest takes the GPUs on which the job would finish first, and returns how long that is from now.
func (b *bidder) bookSoonest(freeAfter [][]units.Seconds) (soonest units.Seconds) {
	var best *sched.Size
	soonest = never
	for i := range b.Menu.Sizes {
		if size := &b.Menu.Sizes[i]; size.GPUs <= len(freeAfter[size.Type]) && b.allows(size.Step) {
			if finish := freeAfter[size.Type][size.GPUs-1] + b.timeAt(size.Step); finish < soonest {
				best, soonest = size, finish
			}
		}
	}
	if best != nil {
		times := freeAfter[best.Type]
		sooner, _ := slices.BinarySearch(times[best.GPUs:], soonest)
		copy(times, times[best.GPUs:][:sooner])
		for i := range best.GPUs {
			times[sooner+i] = soonest
		}
	}
	return soonest
}

// freeAfter returns, for each type, how long until each of its GPUs is free, soonest first.
func (r *round) freeAfter() [][]units.Seconds {
	times := make([][]units.Seconds, len(r.capacity))
	for _, release := range r.releases() {
		kind := r.Cluster.Nodes[release.Node].Type
		for range release.GPUs {
			times[kind] = append(times[kind], release.after)
		}
	}
	for kind, gpus := range r.capacity {
		times[kind] = append(make([]units.Seconds, gpus-len(times[kind])), times[kind]...)
	}
	return times
}

// reservation is GPUs that are kept for a job with a claim.
type reservation struct {
	claimant *bidder
	sched.Allocation
}

// reserveForClaimants finds the strongest claimants that pinned jobs keep out, and the nodes that will
// have room for each first. No more jobs may be pinned there, or that room would never come.
func (r *round) reserveForClaimants() {
	var releases []release
	for _, b := range r.order {
		if b.rank() <= 1 || len(b.bids)+len(b.mixed) > 0 || len(r.reservations) == len(r.capacity) {
			continue
		}
		if releases == nil {
			releases = slices.DeleteFunc(r.releases(), func(release release) bool { return !release.pinned })
		}
		r.reservations = append(r.reservations, reservation{b, r.firstFit(b, releases)})
	}
}

// firstFit releases pinned jobs' GPUs in turn until the job fits.
func (r *round) firstFit(b *bidder, releases []release) sched.Allocation {
	future := sched.NewLedger(r.Cluster)
	for _, release := range releases {
		future.Take(sched.Allocation{Shares: []sched.Share{release.Share}})
	}
	for _, release := range releases {
		future.Release(sched.Allocation{Shares: []sched.Share{release.Share}})
		for i := range b.Menu.Options {
			if option := &b.Menu.Options[i]; b.allows(option.Step) && future.CanPlace(option) {
				gang, _ := future.FindMixing(option)
				return gang
			}
		}
	}
	return sched.Allocation{}
}

// excludes reports whether the job has to keep off the reserved nodes: it could not be stopped, and has no stronger claim.
func (res *reservation) excludes(b *bidder) bool {
	return !b.Resumable && b != res.claimant && b.rank() <= res.claimant.rank()
}

// isReserved reports whether a node is reserved for another job.
func (r *round) isReserved(b *bidder, node int) bool {
	return slices.ContainsFunc(r.reservations, func(res reservation) bool { return res.excludes(b) && res.On(node) > 0 })
}

// allReserved is a quick test of whether one reservation keeps every free GPU from the job.
func (r *round) allReserved(b *bidder) bool {
	for i := range r.reservations {
		if res := &r.reservations[i]; res.excludes(b) {
			free := 0
			for _, share := range res.Shares {
				free += r.ledger.FreeOn(share.Node)
			}
			if free == r.ledger.Idle() {
				return true
			}
		}
	}
	return false
}

// setAsideReserved takes from the ledger the free GPUs that are reserved for other jobs, and returns them for release.
func (r *round) setAsideReserved(b *bidder) (aside sched.Allocation) {
	for _, res := range r.reservations {
		if res.excludes(b) {
			r.ledger.SetAside(&aside, res.Shares)
		}
	}
	return aside
}

// reservedFor returns a claimant for which free GPUs of a type that the job could use are kept from it.
func (r *round) reservedFor(b *bidder) *bidder {
	for _, res := range r.reservations {
		for _, share := range res.Shares {
			usable := func(size sched.Size) bool { return size.Type == r.Cluster.Nodes[share.Node].Type }
			if res.excludes(b) && r.ledger.FreeOn(share.Node) > 0 && slices.ContainsFunc(b.Menu.Sizes, usable) {
				return res.claimant
			}
		}
	}
	return nil
}
