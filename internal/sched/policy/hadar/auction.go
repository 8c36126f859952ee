package hadar

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// prices are the dual variables of the nodes' capacities.
type prices struct{ floor, ceiling float64 }

// at returns the price of a GPU on a node that has handed out some of its GPUs.
func (p prices) at(used, gpus int) float64 {
	return p.floor * math.Pow(p.ceiling/p.floor, float64(used)/float64(gpus))
}

// newPrices makes an empty node cheap enough for any job in the queue, and a full one too dear for all.
func newPrices(state *sched.State, queue []*bidder) prices {
	p := prices{floor: math.Inf(1)}
	var horizon units.Seconds
	slowest := func(b *bidder) *sched.Option { return b.options[len(b.options)-1] }
	for _, b := range queue {
		horizon += b.timeLeft(slowest(b), false)
	}
	scale := 1.0
	for _, b := range queue {
		longest := b.timeLeft(slowest(b), false)
		gpuRounds := float64(b.Request.GPUs) * max(1, float64(longest/round))
		atHorizon := b.utility(slowest(b), false) * float64(longest/horizon)
		p.floor = min(p.floor, atHorizon/gpuRounds)
		p.ceiling = max(p.ceiling, b.best)
		scale = max(scale, float64(state.Cluster.GPUs())/gpuRounds)
	}
	p.floor /= 4 * scale
	return p
}

// sale gives a job a gang, after the earlier sales. The first in every chain sells nothing.
type sale struct {
	earlier *sale
	depth   int
	bid
	bidder *bidder
	total  float64 // the payoff of the whole chain
	// load identifies how full the chain leaves the nodes, whichever of a kind are which.
	load uint64
}

type bid struct {
	option *sched.Option
	gang   sched.Allocation
	stays  bool
	payoff float64
}

// auction is the dynamic program of one round.
type auction struct {
	state  *sched.State
	queue  []*bidder
	prices prices
	tables map[int][]float64 // the prices on nodes of each size, by GPUs used
	// The ledger has the sales of one chain taken from it, which ends in current.
	ledger  *sched.Ledger
	current *sale
}

func newAuction(state *sched.State, ledger *sched.Ledger, queue []*bidder) *auction {
	return &auction{
		state: state, queue: queue, prices: newPrices(state, queue), tables: map[int][]float64{}, ledger: ledger, current: &sale{},
	}
}

// run returns the round's sales, and leaves the ledger as it found it. GPUs that are too dear for
// every job left would lie idle for a round, so they are then offered at the floor price.
func (a *auction) run(width int) *sale {
	start := a.current
	sales := a.bestChain(width)
	sold := make([]bool, len(a.state.Jobs))
	for s := sales; s != start; s = s.earlier {
		sold[s.bidder.index] = true
	}
	a.prices.ceiling = a.prices.floor
	clear(a.tables)
	for _, b := range a.queue {
		if !sold[b.index] {
			sales = cmp.Or(a.sell(sales, b), sales)
		}
	}
	a.moveTo(start)
	return sales
}

// bestChain decides for each job in turn whether to sell to it, for the greatest summed payoff.
// Of chains that load the nodes alike it keeps the best, and of the rest the best width.
func (a *auction) bestChain(width int) *sale {
	beam := []*sale{a.current}
	var next []*sale
	for _, b := range a.queue {
		next = append(next[:0], beam...)
		for _, chain := range beam {
			s := a.sell(chain, b)
			if s == nil {
				continue
			}
			if at := slices.IndexFunc(next, func(other *sale) bool { return other.load == s.load }); at < 0 {
				next = append(next, s)
			} else if s.total > next[at].total {
				next[at] = s
			}
		}
		slices.SortStableFunc(next, func(x, y *sale) int { return cmp.Compare(y.total, x.total) })
		beam, next = next[:min(width, len(next))], beam
	}
	return beam[0]
}

// sell extends a chain with a job's best bid, or returns nil if none has a positive payoff.
func (a *auction) sell(chain *sale, b *bidder) *sale {
	a.moveTo(chain)
	best := a.bestBid(b)
	if best.option == nil {
		return nil
	}
	s := &sale{earlier: chain, depth: chain.depth + 1, bid: best, bidder: b, total: chain.total + best.payoff, load: chain.load}
	for _, share := range best.gang.Shares {
		free := a.ledger.FreeOn(share.Node)
		s.load += a.nodeHash(share.Node, free-share.GPUs) - a.nodeHash(share.Node, free)
	}
	return s
}

// bestBid is the paper's FindAlloc. A job's layouts are its consolidated and spread candidates, and
// their step times carry the cost of communication.
func (a *auction) bestBid(b *bidder) (best bid) {
	consider := func(option *sched.Option, stays bool) (worthTrying bool) {
		utility := b.utility(option, stays)
		if utility <= best.payoff {
			return false
		}
		if gang, ok := a.ledger.FindMixing(option); ok {
			if payoff := utility - a.cost(gang); payoff > best.payoff {
				best = bid{option, gang, stays && slices.Equal(gang.ByType(a.state.Cluster), b.Current.ByType(a.state.Cluster)), payoff}
			}
		}
		return true
	}
	if a.ledger.Idle() < b.Request.GPUs {
		return best
	}
	if b.held != nil {
		consider(b.held, true)
	}
	for _, option := range b.options {
		if option != b.held && a.ledger.Free(option.Type) > 0 && !consider(option, false) {
			break
		}
	}
	return best
}

func (a *auction) cost(gang sched.Allocation) (total float64) {
	for _, share := range gang.Shares {
		gpus := a.state.Cluster.Nodes[share.Node].GPUs
		table := a.tables[gpus]
		if table == nil {
			for used := range gpus {
				table = append(table, a.prices.at(used, gpus))
			}
			a.tables[gpus] = table
		}
		total += table[gpus-a.ledger.FreeOn(share.Node)] * float64(share.GPUs)
	}
	return total
}

// nodeHash hashes a kind of node and its free GPUs.
func (a *auction) nodeHash(node, free int) uint64 {
	const multiplier = 0x9e3779b97f4a7c15
	n := &a.state.Cluster.Nodes[node]
	hash := uint64(n.Type<<40|n.GPUs<<20|free) * multiplier
	hash = (hash ^ hash>>32) * multiplier
	return hash ^ hash>>32
}

// moveTo makes the ledger show another chain.
func (a *auction) moveTo(chain *sale) {
	for a.current.depth > chain.depth || a.current.depth == chain.depth && a.current != chain {
		a.ledger.Release(a.current.gang)
		a.current = a.current.earlier
	}
	if a.current != chain {
		a.moveTo(chain.earlier)
		a.ledger.Take(chain.gang)
		a.current = chain
	}
}
