// Package hadar auctions GPUs in rounds at prices that rise as each node fills, to gangs that may
// mix types (Sultana et al., IPDPS 2024). Its extension HadarE forks jobs onto the nodes left over.
// Jobs keep the GPU count that they asked for.
package hadar

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	round units.Seconds = 360
	// lease keeps a job in mid-restart on its GPUs.
	lease = 1
	// beamWidth is how many of the dynamic program's states are kept for each job in the queue.
	beamWidth = 4
)

// Policy is Hadar or HadarE.
type Policy struct {
	objective sched.Objective
	rounds    paper.Rounds
	forks     bool
}

// New returns Hadar.
func New(settings sched.Settings) *Policy {
	return &Policy{objective: settings.Objective, rounds: paper.Rounds{Length: round}}
}

// NewForking returns HadarE.
func NewForking(settings sched.Settings) *Policy {
	return &Policy{objective: settings.Objective, rounds: paper.Rounds{Length: round}, forks: true}
}

// Propose implements sched.Policy.
func (p *Policy) Propose(state *sched.State) sched.Decision { return p.rounds.Propose(state, p.plan) }

func (p *Policy) plan(state *sched.State) sched.Decision {
	draft := paper.NewDraft(state, lease)
	everyone := bidders(state, p.objective)
	queue := slices.DeleteFunc(slices.Clone(everyone), func(b *bidder) bool { return draft.Fixed(b.index) })

	a := newAuction(state, draft.Ledger, queue)
	wants := make([]paper.Want, len(state.Jobs))
	for sale := a.run(beamWidth); sale.earlier != nil; sale = sale.earlier {
		wants[sale.bidder.index] = sale.want(state)
	}
	draft.Arrange(wants)
	for _, b := range queue {
		draft.Backfill(b.index, paper.Requested(b.Job))
	}
	decision := draft.Decision(sched.BestValue)
	if p.forks {
		fork(state, draft.Ledger, everyone, decision.Assignments)
	}
	return decision
}

// want frees a sale from the nodes that the auction named, as any of the same types will do.
// That lets running jobs stay where they are.
func (s *sale) want(state *sched.State) paper.Want {
	option := *s.option
	shares := slices.SortedStableFunc(slices.Values(s.gang.Shares), func(a, b sched.Share) int { return b.GPUs - a.GPUs })
	for _, share := range shares {
		option.Types = append(option.Types, state.Cluster.Nodes[share.Node].Type)
	}
	return paper.Want{Options: []*sched.Option{&option}, Stay: s.stays}
}
