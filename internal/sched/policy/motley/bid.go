package motley

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	// A GPU-second that a job takes delays others by crowding × (jobs behind it + expectedArrivals) / GPUs.
	crowding         = 3.0
	expectedArrivals = 3.0
	// ageing raises a job's bids as it waits, per multiple of its time alone, so that none starves.
	ageing = 0.02
	// moveShare of its remaining run is the least that a running job is charged for moving. The gain
	// from a move lasts only until the next change, and without this charge jobs would chase every one.
	moveShare = 0.25
	// unknownLength is how long a job of unknown length is expected to run, until it has run longer.
	unknownLength units.Seconds = 3600
)

// bid is what one size is worth to a job.
type bid struct {
	size       *sched.Size
	kind, gpus int
	worth      float64
}

// bidder is a job that this decision may place.
type bidder struct {
	*sched.Job
	index int     // in State.Jobs
	steps float64 // left, known or guessed

	bids []bid // for starting afresh, by type and then GPUs
	// stay is the bid for the current allocation. It has no size, and no GPUs for a waiting job.
	stay     bid
	stayTime units.Seconds
	// moveDelay is charged for any start or move.
	moveDelay units.Seconds

	// work is the least weighted GPU-time in which the job can finish.
	work float64
	// urgency is the cost that finishing the job removes. An option is worth this over its time to finish.
	urgency float64

	// wanted is the job's choice at the clearing prices, and won what placement could give it.
	wanted *bid
	won    sched.Allocation
	wonBid bid
}

// collectBids returns the jobs that are not pinned, least work first.
func collectBids(state *sched.State, weights []float64) []*bidder {
	store := make([]bidder, 0, len(state.Jobs))
	bidders := make([]*bidder, 0, len(state.Jobs))
	sizes := 0
	for i := range state.Jobs {
		if job := &state.Jobs[i]; !job.Pinned() {
			store = append(store, newBidder(state, i, weights))
			bidders = append(bidders, &store[len(store)-1])
			sizes += len(job.Menu.Sizes)
		}
	}
	slices.SortFunc(bidders, func(a, b *bidder) int { return cmp.Or(cmp.Compare(a.work, b.work), a.index-b.index) })

	gpus, bids := float64(state.Cluster.GPUs()), make([]bid, sizes)
	for rank, b := range bidders {
		b.bids, bids = bids[:len(b.Menu.Sizes)], bids[len(b.Menu.Sizes):]
		behind := float64(len(bidders) - 1 - rank)
		b.value(state.Now, weights, crowding*(behind+expectedArrivals)/gpus)
	}
	return bidders
}

func newBidder(state *sched.State, index int, weights []float64) bidder {
	job := &state.Jobs[index]
	b := bidder{Job: job, index: index, steps: stepsLeft(job), moveDelay: job.Restart}
	if step, ok := job.Menu.Step(state.Cluster, job.Current); ok {
		run := units.Seconds(b.steps) * step
		b.stay = bid{kind: state.Cluster.Nodes[job.Current.Shares[0].Node].Type, gpus: job.Current.GPUs()}
		b.stayTime = job.Warmup + run
		if job.Restart > 0 {
			b.moveDelay = max(job.Restart, moveShare*run)
		}
	}
	b.work = b.cheapest(0, 1, weights)
	return b
}

// stepsLeft guesses, for a job of unknown length, that it is half done: run times are heavy-tailed,
// so the longer a job has run, the longer it has to go.
func stepsLeft(job *sched.Job) float64 {
	if job.Steps == 0 {
		return max(job.Done, float64(unknownLength/job.Menu.Options[0].Step))
	}
	const sliver = 1e-9
	return max(job.Steps-job.Done, sliver)
}

// timeAt is the time to finish after a fresh start at this step time.
func (b *bidder) timeAt(step units.Seconds) units.Seconds {
	return b.Restart + units.Seconds(b.steps)*step
}

// cheapest minimises time to finish × (own + perGPU × weighted GPUs) over the job's options.
func (b *bidder) cheapest(own, perGPU float64, weights []float64) float64 {
	least := math.Inf(1)
	if b.stay.gpus > 0 {
		least = float64(b.stayTime) * (own + perGPU*weights[b.stay.kind]*float64(b.stay.gpus))
	}
	for _, size := range b.Menu.Sizes {
		least = min(least, float64(b.timeAt(size.Options[0].Step))*(own+perGPU*weights[size.Type]*float64(size.GPUs)))
	}
	return least
}

// value fills in the bids, given how much each GPU-second that this job takes delays the others.
func (b *bidder) value(now units.Seconds, weights []float64, delayPerGPU float64) {
	alone := b.Restart + units.Seconds(b.Done+b.steps)*b.Menu.Options[0].Step
	age := 1 + ageing*float64((now-b.Submitted)/alone)
	b.urgency = age * b.cheapest(1, delayPerGPU, weights)
	if b.stay.gpus > 0 {
		b.stay.worth = b.urgency / float64(b.stayTime)
	}
	for i := range b.Menu.Sizes {
		size := &b.Menu.Sizes[i]
		b.bids[i] = bid{size: size, kind: size.Type, gpus: size.GPUs, worth: b.worthAt(size.Options[0].Step)}
	}
}

func (b *bidder) worthAt(step units.Seconds) float64 {
	return b.urgency / float64(b.moveDelay+units.Seconds(b.steps)*step)
}

func (b *bid) surplus(prices []float64) float64 { return b.worth - prices[b.kind]*float64(b.gpus) }
