package shard

import (
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// placed is a form under a layout.
type placed struct {
	property
	dim   int
	split *split
}

func (l *layout) place(f form) placed { return placed{f.property, f.dim, l.split(f.cut)} }

func (p placed) same(q placed) bool {
	return p == q || p.property == gathered && q.property == gathered && p.dim == q.dim && slices.Equal(p.split.sizes, q.split.sizes)
}

// traffic is the time of a collective and of its adjoint in the backward pass.
type traffic struct {
	seconds float64
	// grouped is one broadcast or reduce for each owner, in place of a collective on padded shards.
	grouped bool
	// Seconds grows at this slope with the largest share of the split.
	slope float64
	split *split
}

// move prices turning one form of a tensor into another. Taking a slice of I is free, and so is making R of it
// by keeping one copy.
func (m *machine) move(t *tensor, from, to placed) traffic {
	both := func(forward, backward cost.Collective) []cost.Collective {
		if t.grad {
			return []cost.Collective{forward, backward}
		}
		return []cost.Collective{forward}
	}
	switch {
	case from.same(to):
		return traffic{}
	case from.property == factored || to.property == factored:
		return traffic{seconds: math.Inf(1)}
	case from.property == identical:
		return traffic{}
	case from.property == reduced && to.property == identical:
		return traffic{seconds: m.all(both(cost.AllReduce, cost.AllReduce), t.bytes)}
	case from.property == reduced:
		return m.uneven(both(cost.ReduceScatter, cost.AllGather), t.bytes, to.split)
	case to.property != gathered:
		return m.uneven(both(cost.AllGather, cost.ReduceScatter), t.bytes, from.split)
	case from.split.largest < to.split.largest:
		return m.byLargest(both(cost.AllToAll, cost.AllToAll), t.bytes, to.split)
	}
	return m.byLargest(both(cost.AllToAll, cost.AllToAll), t.bytes, from.split)
}

func (m *machine) all(collectives []cost.Collective, bytes float64) (seconds float64) {
	for _, c := range collectives {
		seconds += m.collective(c, bytes)
	}
	return seconds
}

// byLargest prices collectives whose volume is these bytes times the largest share.
func (m *machine) byLargest(collectives []cost.Collective, bytes float64, s *split) traffic {
	seconds := m.all(collectives, bytes*s.largest)
	return traffic{seconds: seconds, slope: (m.all(collectives, 2*bytes*s.largest) - seconds) / s.largest, split: s}
}

// uneven takes the cheaper way to gather or scatter uneven shards.
func (m *machine) uneven(collectives []cost.Collective, bytes float64, s *split) traffic {
	padded := m.byLargest(collectives, bytes*float64(m.devices), s)
	if grouped := float64(len(collectives)*s.owners) * m.collective(cost.Broadcast, bytes/float64(s.owners)); grouped < padded.seconds {
		return traffic{seconds: grouped, grouped: true}
	}
	return padded
}

// factors prices gathering a product's rows and the gradient of its result.
func (m *machine) factors(g *Graph, o *op, s *split) [2]traffic {
	gather := []cost.Collective{cost.AllGather}
	return [2]traffic{m.uneven(gather, g.tensors[o.in[0]].bytes, s), m.uneven(gather, g.tensors[o.out[0]].bytes, s)}
}

// bucketBytes is how much of the gradients is summed at once.
const bucketBytes = 32 << 20

// gradientAllReduce prices the all-reduce of a stored parameter's gradient. A small one shares a bucket, and its latency.
func (m *machine) gradientAllReduce(t *tensor, stored property) float64 {
	if !t.grad || stored != identical {
		return 0
	}
	bucket := max(t.bytes, bucketBytes)
	return m.collective(cost.AllReduce, bucket) * t.bytes / bucket
}
