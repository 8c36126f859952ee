// Package motley is the default policy. It aims at the least average job completion time.
//
// Each job bids for each size on its menu (bid.go), a price per GPU type makes the bids fit the
// cluster (price.go), and the winners are placed on nodes (place.go). docs/scheduling.md has the reasoning.
package motley

import "github.com/motley-scheduler/motley/internal/sched"

// Policy remembers recent prices. Its zero value is ready to use.
type Policy struct {
	prices  []float64 // by type, from the last decision
	weights []float64 // recent prices, smoothed, with mean 1 over GPUs
}

// New returns a policy.
func New(sched.Settings) *Policy { return &Policy{} }

// Propose decides every job's allocation afresh.
func (p *Policy) Propose(state *sched.State) sched.Decision {
	capacity := state.Cluster.Capacity()
	if len(p.weights) != len(capacity) {
		p.prices, p.weights = make([]float64, len(capacity)), make([]float64, len(capacity))
		for kind := range p.weights {
			p.weights[kind] = 1
		}
	}
	ledger := sched.NewLedger(state.Cluster)
	for i := range state.Jobs {
		if job := &state.Jobs[i]; job.Pinned() {
			ledger.Take(job.Current)
		}
	}
	supply := make([]int, len(capacity))
	for kind := range supply {
		supply[kind] = ledger.Free(kind)
	}

	bidders := collectBids(state, p.weights)
	settlePrices(bidders, supply, p.prices)
	p.learnWeights(capacity)
	place(bidders, p.prices, ledger)
	return sched.Decision{Assignments: explain(state, bidders)}
}

// weightMemory is the share of a type's weight that survives one decision.
const weightMemory = 0.9

func (p *Policy) learnWeights(capacity []int) {
	var value, gpus float64
	for kind, price := range p.prices {
		value += price * float64(capacity[kind])
		gpus += float64(capacity[kind])
	}
	if value == 0 {
		return
	}
	for kind, price := range p.prices {
		p.weights[kind] = weightMemory*p.weights[kind] + (1-weightMemory)*price*gpus/value
	}
}
