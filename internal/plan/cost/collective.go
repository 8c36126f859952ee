package cost

import (
	"math"
	"math/bits"

	"github.com/motley-scheduler/motley/internal/units"
)

// Collective is a kind of exchange among a group of ranks.
type Collective int

// The collectives.
const (
	AllReduce Collective = iota
	AllGather
	ReduceScatter
	AllToAll
	Broadcast
	collectives
)

// CollectiveNames has the name of each collective.
var CollectiveNames = [collectives]string{"all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast"}

// Collective predicts one collective over all of the hardware's GPUs. The bytes are those of the whole tensor: what an
// all-gather puts together, or what each rank holds before the others. A nil profile means the default.
func (p *Profile) Collective(kind Collective, h Hardware, bytes float64) units.Seconds {
	ranks := h.GPUs()
	f := p.OrDefault().fabricOf(&h, 0, ranks)
	return units.Seconds(f.group(ranks, 1).time(kind, bytes))
}

// link is the cost of a message: seconds to start it, and seconds a byte.
type link struct{ latency, perByte float64 }

func (l link) send(bytes float64) float64 { return l.latency + bytes*l.perByte }

// ring is an all-reduce in 2(n-1) steps, which sends the least.
func (l link) ring(n int, bytes float64) float64 { return 2 * float64(n-1) * l.send(bytes/float64(n)) }

// halving is an all-reduce by halving and doubling, for a power of two.
func (l link) halving(n int, bytes float64) float64 {
	return 2 * (float64(bits.Len(uint(n-1)))*l.latency + bytes*float64(n-1)/float64(n)*l.perByte)
}

// binaryBlocks runs halving on blocks whose sizes are powers of two, and pays to join them.
func (l link) binaryBlocks(n int, bytes float64) float64 {
	const volume = 3.5
	return 2*float64(bits.Len(uint(n-1))+1)*l.latency + volume*bytes*l.perByte
}

func (l link) allReduce(n int, bytes float64) float64 {
	if n&(n-1) == 0 {
		return l.halving(n, bytes)
	}
	return min(l.ring(n, bytes), l.binaryBlocks(n, bytes))
}

// group is ranks that take part in one collective.
type group struct {
	ranks, nodes int
	inside       link    // between two of them on a node
	across       link    // the part of a node's network that the group has
	start        float64 // seconds until every rank has joined a collective
	measured     *Device // set if they are on one node, whose collectives were measured
	slowdown     float64 // on those measurements
}

func (g *group) local() int { return ceilDiv(g.ranks, g.nodes) }

func (g group) time(kind Collective, bytes float64) float64 {
	switch {
	case g.ranks == 1 || bytes == 0:
		return 0
	case g.measured != nil:
		return g.measured.time(kind, g.ranks, bytes) * g.slowdown
	case kind == AllReduce:
		// The faster of one ring through every rank, and a hierarchy that reduces within nodes, then across them.
		return min(2*g.lap(bytes), 2*g.start+g.inside.allReduce(g.local(), bytes)+g.across.allReduce(g.nodes, bytes))
	case kind == AllToAll:
		return g.deal(bytes)
	case kind == Broadcast: // every link of the ring but the last carries all of it
		return g.lap(bytes * float64(g.ranks) / float64(g.ranks-1))
	}
	return g.lap(bytes)
}

// lap passes each rank's share of the bytes once round a ring.
func (g *group) lap(bytes float64) float64 {
	perByte, latency := 0.0, float64(g.ranks-g.nodes)*g.inside.latency
	if g.ranks > g.nodes {
		perByte = g.inside.perByte
	}
	if g.nodes > 1 {
		perByte = max(perByte, g.across.perByte)
		latency += float64(g.nodes-1) * g.across.latency
	}
	return g.start + latency + bytes*float64(g.ranks-1)/float64(g.ranks)*perByte
}

// deal has each rank send an equal part of its bytes to every other.
func (g *group) deal(bytes float64) float64 {
	local, each := float64(g.local()), bytes/float64(g.ranks)
	time := g.inside.send(each * (local - 1))
	if g.nodes > 1 {
		time = max(time, g.across.send(each*(float64(g.ranks)-local)*local))
	}
	return g.start + time
}

// overlapped is how long two activities take side by side: their sum at k = 1, and the longer as k grows.
func overlapped(x, y, k float64) float64 {
	longer, shorter := max(x, y), min(x, y)
	if shorter <= 0 {
		return longer
	}
	return longer * math.Exp(math.Log1p(math.Exp(k*math.Log(shorter/longer)))/k)
}
