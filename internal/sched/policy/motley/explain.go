package motley

import (
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// explain turns the outcome into a decision, with a reason for each job.
func explain(state *sched.State, bidders []*bidder) []sched.Assignment {
	decision := make([]sched.Assignment, len(state.Jobs))
	for i := range state.Jobs {
		if job := &state.Jobs[i]; job.Pinned() {
			decision[i] = sched.Assignment{Allocation: job.Current, Reason: sched.Reason{Cause: sched.Pinned}}
		}
	}
	gainers := gainersByNode(state, bidders)
	for _, b := range bidders {
		decision[b.index] = sched.Assignment{Allocation: b.won, Reason: b.reason(state, gainers)}
	}
	return decision
}

// gainersByNode returns for each node the job with the least work among those that gain GPUs on it.
func gainersByNode(state *sched.State, bidders []*bidder) []*bidder {
	gainers := make([]*bidder, len(state.Cluster.Nodes))
	for _, b := range bidders {
		for _, share := range b.won.Shares {
			if gainers[share.Node] == nil && share.GPUs > b.Current.On(share.Node) {
				gainers[share.Node] = b
			}
		}
	}
	return gainers
}

func (b *bidder) reason(state *sched.State, gainers []*bidder) sched.Reason {
	reason := sched.Reason{Cause: sched.BestValue, Before: b.ifKnown(b.stayTime), After: b.timeLeft(state)}
	if b.wonBid.worth < b.stay.worth {
		for _, share := range b.Current.Shares {
			if rival := gainers[share.Node]; rival != nil && b.won.On(share.Node) < share.GPUs {
				reason.Cause, reason.Rival, reason.RivalLeft = sched.Yielded, rival.Name, rival.timeLeft(state)
				return reason
			}
		}
	}
	fastest := b.Menu.Options[0].Step
	switch step, held := b.Menu.Step(state.Cluster, b.won); {
	case !held:
		reason.Cause = sched.NoRoom
	case step <= fastest:
		reason.Cause = sched.Fastest
	case b.won.Equal(b.Current) && b.worthAt(fastest) <= b.stay.worth:
		reason.Cause = sched.Settled
	}
	return reason
}

// timeLeft predicts the time to finish on what the job has won.
func (b *bidder) timeLeft(state *sched.State) units.Seconds {
	if b.won.Equal(b.Current) {
		return b.ifKnown(b.stayTime)
	}
	if step, held := b.Menu.Step(state.Cluster, b.won); held {
		return b.ifKnown(b.timeAt(step))
	}
	return 0
}

// ifKnown keeps a guessed length from being shown as a prediction.
func (b *bidder) ifKnown(t units.Seconds) units.Seconds {
	if b.Steps == 0 {
		return 0
	}
	return t
}
