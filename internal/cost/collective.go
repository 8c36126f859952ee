package cost

import (
	"math"
	"math/bits"
)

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
	start        float64 // seconds to set up a collective, if it crosses nodes
}

func (g group) local() int { return ceilDiv(g.ranks, g.nodes) }

// gather is an all-gather or a reduce-scatter of this many bytes in all, round one ring.
func (g group) gather(bytes float64) float64 {
	if g.ranks == 1 || bytes == 0 {
		return 0
	}
	perByte, latency := 0.0, float64(g.ranks-g.nodes)*g.inside.latency
	if g.ranks > g.nodes {
		perByte = g.inside.perByte
	}
	if g.nodes > 1 {
		perByte, latency = max(perByte, g.across.perByte), latency+float64(g.nodes-1)*g.across.latency
	}
	return g.start + latency + bytes*float64(g.ranks-1)/float64(g.ranks)*perByte
}

// allReduce takes the faster of one ring through every rank, and a hierarchy that reduces within
// nodes, then across them.
func (g group) allReduce(bytes float64) float64 {
	if g.ranks == 1 || bytes == 0 {
		return 0
	}
	return min(2*g.gather(bytes), 2*g.start+g.inside.allReduce(g.local(), bytes)+g.across.allReduce(g.nodes, bytes))
}

// allToAll has each rank deal out this many bytes.
func (g group) allToAll(bytes float64) float64 {
	if g.ranks == 1 {
		return 0
	}
	local, each := float64(g.local()), bytes/float64(g.ranks)
	time := g.inside.send(each * (local - 1))
	if g.nodes > 1 {
		time = max(time, g.start+g.across.send(each*(float64(g.ranks)-local)*local))
	}
	return time
}

// overlapped is how long two activities take side by side: their sum at k = 1, and the longer as k grows.
func overlapped(x, y, k float64) float64 {
	longer, shorter := max(x, y), min(x, y)
	if shorter <= 0 {
		return longer
	}
	return longer * math.Exp(math.Log1p(math.Exp(k*math.Log(shorter/longer)))/k)
}

// fabric is the slowest links among a range of ranks.
type fabric struct {
	nodes, perNode int // perNode is that of the node with the fewest
	inside         link
	network        link // for all of a node's GPUs together
	start          float64
}

// group returns the ranks that are stride apart. Groups that interleave on a node share its network.
func (f fabric) group(ranks, stride int) group {
	g := group{ranks: ranks, nodes: 1, inside: f.inside, across: f.network}
	if span := ranks * stride; ranks > 1 && f.nodes > 1 && f.perNode%span != 0 {
		g.nodes = min(ranks, f.nodes, max(2, ceilDiv(span, f.perNode)))
		g.start = f.start
		g.across.perByte *= float64(min(stride, f.perNode))
	}
	return g
}

// fabricOf describes the ranks from first up to end.
func (r *run) fabricOf(first, end int) fabric {
	k := &r.profile.Constants
	f := fabric{perNode: math.MaxInt, start: k[NetworkStart], inside: link{latency: k[LinkLatency]}, network: link{latency: k[NetworkLatency]}}
	name, from := "", 0
	for i := range r.Nodes {
		n := &r.Nodes[i]
		lo, hi := max(first-from, 0), min(end-from, n.Count*n.GPUs)
		if from += n.Count * n.GPUs; lo >= hi {
			continue
		}
		inside, network := n.GPU.LinkBandwidth*k[LinkEfficiency], n.Network
		if n.GPU.LinkBandwidth <= n.GPU.HostBandwidth {
			// Past a pair, cards on PCIe share the way through the host.
			inside = n.GPU.LinkBandwidth * k[PCIeEfficiency] / max(1, float64(n.GPUs)/2)
		}
		if name != "" && name != n.GPU.Name && r.MixedNetwork > 0 {
			network = min(network, r.MixedNetwork)
		}
		network = min(network, float64(n.GPUs)*n.GPU.HostBandwidth) * k[NetworkEfficiency]
		name, f.nodes, f.perNode = n.GPU.Name, f.nodes+(hi-1)/n.GPUs-lo/n.GPUs+1, min(f.perNode, n.GPUs)
		f.inside.perByte, f.network.perByte = max(f.inside.perByte, 1/inside), max(f.network.perByte, 1/network)
	}
	return f
}
