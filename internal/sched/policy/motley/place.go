package motley

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
)

// discounts scale the prices for each pass of placement. The first is just above the clearing
// prices, where demand is sure to fit; the rest sell what is left.
var discounts = []float64{1.000001, 0.99, 0.8, 0.5, 0.25, 0}

// place sets what each bidder has won.
func place(bidders []*bidder, clearing []float64, ledger *sched.Ledger) {
	prices := make([]float64, len(clearing))
	for pass, discount := range discounts {
		for kind := range prices {
			prices[kind] = clearing[kind] * discount
		}
		order := bidders
		if pass == 0 {
			order = keepOrQueue(bidders, prices, ledger)
		}
		for _, b := range order {
			b.upgrade(prices, ledger)
		}
	}
}

// keepOrQueue lets the jobs that want to stay keep their GPUs, and returns those that want others, largest first.
func keepOrQueue(bidders []*bidder, prices []float64, ledger *sched.Ledger) []*bidder {
	var movers []*bidder
	for _, b := range bidders {
		b.wanted = b.favourite(prices)
		if b.wanted == &b.stay {
			ledger.Take(b.Current)
			b.won, b.wonBid = b.Current, b.stay
		} else if b.wanted != nil {
			movers = append(movers, b)
		}
	}
	slices.SortStableFunc(movers, func(a, b *bidder) int { return cmp.Compare(b.wanted.gpus, a.wanted.gpus) })
	return movers
}

// favourite returns the bid with the most surplus, or nil if none has any. A tie goes to staying.
func (b *bidder) favourite(prices []float64) *bid {
	var best *bid
	most := 0.0
	b.eachBid(func(candidate *bid) {
		if surplus := candidate.surplus(prices); surplus > most {
			best, most = candidate, surplus
		}
	})
	return best
}

// upgrade trades what the job has won so far for the option with the most surplus that fits.
func (b *bidder) upgrade(prices []float64, ledger *sched.Ledger) {
	if b.favourite(prices) == &b.stay && b.won.Equal(b.Current) {
		return
	}
	ledger.Release(b.won)
	if b.stay.surplus(prices) > b.wonBid.surplus(prices) && ledger.Fits(b.Current) {
		b.won, b.wonBid = b.Current, b.stay
	}
	for _, candidate := range b.bids {
		if candidate.gpus > ledger.Free(candidate.kind) {
			continue
		}
		for _, option := range candidate.size.Options {
			if candidate.worth = b.worthAt(option.Step); candidate.surplus(prices) <= b.wonBid.surplus(prices) {
				break
			}
			if allocation, ok := ledger.Find(option); ok {
				b.won, b.wonBid = allocation, candidate
			}
		}
	}
	ledger.Take(b.won)
}
