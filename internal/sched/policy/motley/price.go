package motley

import (
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
)

const (
	mostPriceRounds = 5
	priceTolerance  = 0.01
)

// market finds prices by coordinate descent on the dual of the multiple-choice knapsack.
type market struct {
	bidders []*bidder
	prices  []float64
	books   []book // by type
	// surplus has, for each bidder and type, the most that the bidder gains on that type at its price.
	surplus  []float64
	demand   []tranche
	anyMixed bool
}

// book is all the bids for one type, side by side because each clearing reads them all.
type book struct {
	points []point
	ends   []int32 // of each bidder's points
}

// settlePrices moves each type's price in turn to the least at which demand for it fits, starting from
// the last decision's. It returns the dual bound: no assignment is worth more.
func (r *round) settlePrices() (bound float64) {
	m := &r.market
	// From no prices the descent is long, so in a crowd it is first made on a sample.
	const sampleSize = 500
	if every := len(r.all) / sampleSize; every > 1 && slices.Max(r.prices) == 0 {
		var sample []*bidder
		for part := range slices.Chunk(r.order, every) {
			sample = append(sample, part[len(part)/2])
		}
		m.open(sample, r.prices)
		m.settle(r.ledger, 1/float64(every), 3*mostPriceRounds)
	}
	m.open(r.all, r.prices)
	m.settle(r.ledger, 1, mostPriceRounds)
	for kind, price := range m.prices {
		bound += price * float64(r.ledger.Free(kind))
	}
	for _, b := range m.bidders {
		bound += b.favourite(m.prices).surplus
	}
	return bound
}

// settle clears each type in turn, for a share of its free GPUs, until the prices stop moving.
func (m *market) settle(ledger *sched.Ledger, share float64, rounds int) {
	for range rounds {
		settled := true
		for kind, old := range m.prices {
			m.clear(kind, share*float64(ledger.Free(kind)))
			settled = settled && math.Abs(m.prices[kind]-old) <= priceTolerance*old
		}
		if settled || len(m.prices) == 1 {
			return
		}
	}
}

func (m *market) open(bidders []*bidder, prices []float64) {
	cells := len(bidders) * len(prices)
	m.bidders, m.prices = bidders, prices
	m.surplus = slices.Grow(m.surplus[:0], cells)[:cells]
	clear(m.surplus)
	if m.books == nil {
		m.books = make([]book, len(prices))
	}
	bids := 0
	m.anyMixed = slices.ContainsFunc(bidders, func(b *bidder) bool { return len(b.mixed) > 0 })
	for _, b := range bidders {
		bids += len(b.bids)
	}
	for kind, old := range m.books {
		m.books[kind] = book{slices.Grow(old.points[:0], bids/len(prices)), slices.Grow(old.ends[:0], len(bidders))}
	}
	for _, b := range bidders {
		for _, bid := range b.bids {
			book := &m.books[bid.kind]
			book.points = append(book.points, point{float64(bid.gpus), bid.worth})
		}
		for kind := range m.books {
			book := &m.books[kind]
			book.ends = append(book.ends, int32(len(book.points)))
		}
	}
	for kind := range prices {
		m.reprice(kind)
	}
}

func (m *market) reprice(kind int) {
	book, price, from := m.books[kind], m.prices[kind], int32(0)
	for i, end := range book.ends {
		m.surplus[i*len(m.prices)+kind] = bestSurplus(book.points[from:end], price)
		from = end
	}
}

func bestSurplus(points []point, price float64) (best float64) {
	for _, p := range points {
		if surplus := p.worth - price*p.cost; surplus > best {
			best = surplus
		}
	}
	return best
}

// clear sets one type's price, given the others'. Most jobs want none of the type at anything near
// its old price, so it first looks only at those that do.
func (m *market) clear(kind int, supply float64) {
	const near = 0.95
	floor := near * m.prices[kind]
	price := clearingPrice(m.demandAbove(kind, floor), supply)
	if price < floor {
		price = clearingPrice(m.demandAbove(kind, 0), supply)
	}
	if price != m.prices[kind] {
		m.prices[kind] = price
		m.reprice(kind)
	}
}

// tranche is a number of GPUs that a job wants while each costs less than limit.
type tranche struct{ gpus, limit float64 }

// demandAbove returns the demand curve for a type down to a price. A job's part is the hull of its
// bids there, starting from the best that it could do elsewhere.
func (m *market) demandAbove(kind int, floor float64) []tranche {
	m.demand = m.demand[:0]
	book, types, from := m.books[kind], len(m.prices), int32(0)
	for i, end := range book.ends {
		points := book.points[from:end:end]
		from = end
		var elsewhere point
		for other, surplus := range m.surplus[i*types : (i+1)*types] {
			if surplus > elsewhere.worth && other != kind {
				elsewhere.worth = surplus
			}
		}
		if m.anyMixed {
			points = m.addMixed(m.bidders[i], kind, points, &elsewhere)
		}
		if bestSurplus(points, floor) > elsewhere.worth {
			walkHull(points, elsewhere, func(from, to point, slope float64) bool {
				m.demand = append(m.demand, tranche{to.cost - from.cost, slope})
				return slope >= floor
			})
		}
	}
	return m.demand
}

// addMixed counts a bid for several types as one for this type, less the cost of its other GPUs.
func (m *market) addMixed(b *bidder, kind int, points []point, elsewhere *point) []point {
	for _, bid := range b.mixed {
		p := point{bid.gpus[kind], bid.surplus(m.prices) + m.prices[kind]*bid.gpus[kind]}
		if p.cost > 0 {
			points = append(points, p)
		} else {
			elsewhere.worth = max(elsewhere.worth, p.worth)
		}
	}
	return points
}

// point is an option's cost, in some unit, and its worth.
type point struct{ cost, worth float64 }

// walkHull visits the rising edges of the upper concave hull of the points, starting at one.
func walkHull(points []point, at point, visit func(from, to point, slope float64) bool) {
	for {
		next, steepest := at, 0.0
		for _, p := range points {
			if p.cost > at.cost && p.worth-at.worth > steepest*(p.cost-at.cost) {
				next, steepest = p, (p.worth-at.worth)/(p.cost-at.cost)
			}
		}
		if steepest == 0 || !visit(at, next, steepest) {
			return
		}
		at = next
	}
}

// clearingPrice is the limit of the first tranche, dearest first, that the supply cannot meet. It
// selects rather than sorts, and reorders the demand.
func clearingPrice(demand []tranche, supply float64) float64 {
	for len(demand) > 0 {
		pivot := demand[len(demand)/2].limit
		dearer, cheaper := 0, len(demand)
		var above, at float64
		for i := 0; i < cheaper; {
			switch t := demand[i]; {
			case t.limit > pivot:
				demand[i], demand[dearer] = demand[dearer], t
				above += t.gpus
				dearer++
				i++
			case t.limit < pivot:
				cheaper--
				demand[i], demand[cheaper] = demand[cheaper], t
			default:
				at += t.gpus
				i++
			}
		}
		switch {
		case above > supply:
			demand = demand[:dearer]
		case above+at > supply:
			return pivot
		default:
			demand = demand[cheaper:]
			supply = supply - above - at
		}
	}
	return 0
}

// choice is what a job would buy. The zero value is nothing.
type choice struct {
	surplus, worth float64
	gpus           int
	stays          bool
}

func (b *bidder) favourite(prices []float64) (best choice) {
	for i := range b.bids {
		if bid := &b.bids[i]; bid.surplus(prices) > best.surplus {
			best = choice{bid.surplus(prices), bid.worth, int(bid.gpus), bid.size == staying}
		}
	}
	for i := range b.mixed {
		if bid := &b.mixed[i]; bid.surplus(prices) > best.surplus {
			best = choice{bid.surplus(prices), bid.worth, b.Current.GPUs(), bid.option == nil}
			if !best.stays {
				best.gpus = bid.option.Layout.GPUs()
			}
		}
	}
	return best
}
