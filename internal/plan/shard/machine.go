package shard

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// work is what a device is asked to do.
type work struct{ matrix, attention, traffic float64 }

func (w work) plus(v work) work {
	return work{w.matrix + v.matrix, w.attention + v.attention, w.traffic + v.traffic}
}

func (w work) seconds(r cost.Rates) float64 {
	return w.matrix/r.Matrix + w.attention/r.Attention + w.traffic/r.Memory
}

type device struct {
	cost.Rates
	memory float64
}

// kind is devices that are alike, and so get the same ratio.
type kind struct {
	device
	ranks []int
	speed float64 // whole steps a second, on one device
}

// machine is the devices and their collectives.
type machine struct {
	kinds   []kind // fastest first, whatever the order of ranks
	devices int
	// collective is the seconds that one takes, given the whole tensor's bytes.
	collective func(cost.Collective, float64) float64
}

func newMachine(g *Graph, devices []device, collective func(cost.Collective, float64) float64) *machine {
	m := &machine{devices: len(devices), collective: collective}
	step := work{traffic: 1}
	for i := range g.ops {
		step = step.plus(g.workOf(&g.ops[i], nil).whole)
	}
	for rank, d := range devices {
		if at := slices.IndexFunc(m.kinds, func(k kind) bool { return k.device == d }); at >= 0 {
			m.kinds[at].ranks = append(m.kinds[at].ranks, rank)
		} else {
			m.kinds = append(m.kinds, kind{device: d, ranks: []int{rank}, speed: 1 / step.seconds(d.Rates)})
		}
	}
	slices.SortStableFunc(m.kinds, func(a, b kind) int {
		return cmp.Or(cmp.Compare(b.speed, a.speed), cmp.Compare(b.memory, a.memory))
	})
	return m
}

// inProportion returns the ratio of one device of each kind, such that all devices add up to 1.
func (m *machine) inProportion(weight func(kind int) float64) []float64 {
	ratios, total := make([]float64, len(m.kinds)), 0.0
	for k := range ratios {
		ratios[k] = weight(k)
		total += ratios[k] * float64(len(m.kinds[k].ranks))
	}
	for k := range ratios {
		ratios[k] /= total
	}
	return ratios
}

func (m *machine) even() []float64 { return m.inProportion(func(int) float64 { return 1 }) }

func (m *machine) bySpeed() []float64 {
	return m.inProportion(func(k int) float64 { return m.kinds[k].speed })
}

func (m *machine) byMemory() []float64 {
	return m.inProportion(func(k int) float64 { return m.kinds[k].memory })
}

// round deals out whole pieces: to each rank the floor of its share, then one more to those furthest below it.
func (m *machine) round(ratios []float64, pieces int) []int {
	const slack = 1e-9 // so that a third of 3 is 1
	sizes := make([]int, m.devices)
	left := pieces
	var order []int
	below := make([]float64, m.devices)
	for k, kind := range m.kinds {
		for _, rank := range kind.ranks {
			exact := ratios[k] * float64(pieces)
			sizes[rank] = min(left, int(exact+slack))
			left -= sizes[rank]
			below[rank] = exact - float64(sizes[rank])
			order = append(order, rank)
		}
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(below[b], below[a]) })
	for i := range left {
		sizes[order[i%len(order)]]++
	}
	return sizes
}

// ratios gives each segment a ratio for each kind of device. Segments may share a vector.
type ratios struct {
	vectorOf []int // by segment
	vectors  [][]float64
}

// uniformRatios gives all the graph's segments the same ratios. Stored shards have their own copy.
func uniformRatios(g *Graph, vector []float64) ratios {
	r := ratios{vectorOf: make([]int, g.segments+1), vectors: [][]float64{vector, vector}}
	r.vectorOf[g.storage()] = 1
	return r
}

// split is a number of pieces, dealt out by one vector of ratios.
type split struct {
	pieces, vector int
	sizes          []int     // by rank
	shares         []float64 // the largest, by kind
	largest        float64
	owners         int // ranks that have a piece
}

// layout is ratios on a machine, rounded as they are needed.
type layout struct {
	*machine
	ratios
	splits map[[2]int]*split
}

func newLayout(m *machine, r ratios) *layout { return &layout{m, r, map[[2]int]*split{}} }

// split returns nil for the zero cut.
func (l *layout) split(c cut) *split {
	if c.pieces == 0 {
		return nil
	}
	key := [2]int{c.pieces, l.vectorOf[c.segment]}
	if s := l.splits[key]; s != nil {
		return s
	}
	s := &split{pieces: c.pieces, vector: key[1], sizes: l.round(l.vectors[key[1]], c.pieces)}
	for _, kind := range l.kinds {
		s.shares = append(s.shares, float64(s.sizes[kind.ranks[0]])/float64(c.pieces))
	}
	s.largest = slices.Max(s.shares)
	for _, size := range s.sizes {
		s.owners += min(1, size)
	}
	l.splits[key] = s
	return s
}

// share is the part that the busiest device of a kind has.
func (s *split) share(kind int) float64 {
	if s == nil {
		return 0
	}
	return s.shares[kind]
}
