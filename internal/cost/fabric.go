package cost

import "math"

// fabric is the slowest links among a range of ranks.
type fabric struct {
	nodes, perNode int // perNode is that of the node with the fewest
	inside         link
	network        link // for all of a node's GPUs together
	start          float64
	measured       *Device // set if the ranks are of one type, whose collectives were measured
}

// group returns the ranks that are stride apart. Groups that interleave on a node share its network.
func (f fabric) group(ranks, stride int) group {
	g := group{ranks: ranks, nodes: 1, inside: f.inside, across: f.network}
	if span := ranks * stride; ranks > 1 && f.nodes > 1 && f.perNode%span != 0 {
		g.nodes = min(ranks, f.nodes, max(2, ceilDiv(span, f.perNode)))
		g.start = f.start
		g.across.perByte *= float64(min(stride, f.perNode))
	} else {
		g.measured = f.measured
	}
	return g
}

// fabricOf describes the ranks from first up to end.
func (p *Profile) fabricOf(h *Hardware, first, end int) fabric {
	k := &p.Constants
	f := fabric{perNode: math.MaxInt, start: k[NetworkStart], inside: link{latency: k[LinkLatency]}, network: link{latency: k[NetworkLatency]}}
	name, from := "", 0
	for i := range h.Nodes {
		n := &h.Nodes[i]
		lo, hi := max(first-from, 0), min(end-from, n.Count*n.GPUs)
		if from += n.Count * n.GPUs; lo >= hi {
			continue
		}
		inside, network := n.GPU.LinkBandwidth*k[LinkEfficiency], n.Network
		if n.GPU.LinkBandwidth <= n.GPU.HostBandwidth {
			// Past a pair, cards on PCIe share the way through the host.
			inside = n.GPU.LinkBandwidth * k[PCIeEfficiency] / max(1, float64(n.GPUs)/2)
		}
		if d := p.Devices[n.GPU.Name]; d != nil && d.Workers > 1 {
			hop := d.link()
			if inside, f.inside.latency = 1/hop.perByte, max(f.inside.latency, hop.latency); name == "" {
				f.measured = d
			}
		}
		if name != "" && name != n.GPU.Name {
			f.measured = nil
		}
		if name != "" && name != n.GPU.Name && h.MixedNetwork > 0 {
			network = min(network, h.MixedNetwork)
		}
		network = min(network, float64(n.GPUs)*n.GPU.HostBandwidth) * k[NetworkEfficiency]
		name, f.nodes, f.perNode = n.GPU.Name, f.nodes+(hi-1)/n.GPUs-lo/n.GPUs+1, min(f.perNode, n.GPUs)
		f.inside.perByte, f.network.perByte = max(f.inside.perByte, 1/inside), max(f.network.perByte, 1/network)
	}
	return f
}

func (r *run) fabricOf(first, end int) fabric { return r.profile.fabricOf(&r.Hardware, first, end) }
