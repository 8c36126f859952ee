package motley

import (
	"cmp"
	"math"
	"slices"
)

const (
	mostPriceRounds = 12
	priceTolerance  = 0.002
)

// settlePrices moves each type's price in turn to the least at which demand for it fits, starting
// from the prices given. This is coordinate descent on the dual of the multiple-choice knapsack.
func settlePrices(bidders []*bidder, supply []int, prices []float64) {
	var demand []tranche
	for range mostPriceRounds {
		settled := true
		for kind, old := range prices {
			demand = demand[:0]
			for _, b := range bidders {
				demand = b.appendDemand(demand, kind, prices)
			}
			prices[kind] = clearingPrice(demand, supply[kind])
			settled = settled && math.Abs(prices[kind]-old) <= priceTolerance*old
		}
		if settled || len(prices) == 1 {
			return
		}
	}
}

// tranche is a number of GPUs that a job wants while each costs less than limit.
type tranche struct {
	gpus  int
	limit float64
}

// appendDemand adds the job's demand curve for one type, given the others' prices: the upper concave
// hull of its bids on that type, from the best that it could do elsewhere.
func (b *bidder) appendDemand(demand []tranche, kind int, prices []float64) []tranche {
	var at bid
	b.eachBid(func(other *bid) {
		if other.kind != kind {
			at.worth = max(at.worth, other.surplus(prices))
		}
	})
	for {
		var next *bid
		steepest := 0.0
		b.eachBid(func(larger *bid) {
			if larger.kind == kind && larger.gpus > at.gpus {
				if slope := (larger.worth - at.worth) / float64(larger.gpus-at.gpus); slope > steepest {
					next, steepest = larger, slope
				}
			}
		})
		if next == nil {
			return demand
		}
		demand, at = append(demand, tranche{next.gpus - at.gpus, steepest}), *next
	}
}

func (b *bidder) eachBid(visit func(*bid)) {
	if b.stay.gpus > 0 {
		visit(&b.stay)
	}
	for i := range b.bids {
		visit(&b.bids[i])
	}
}

// clearingPrice is the limit of the first tranche, dearest first, that the supply cannot meet.
func clearingPrice(demand []tranche, supply int) float64 {
	slices.SortFunc(demand, func(a, b tranche) int { return cmp.Compare(b.limit, a.limit) })
	for _, t := range demand {
		if supply -= t.gpus; supply < 0 {
			return t.limit
		}
	}
	return 0
}
