package cost

import "github.com/motley-scheduler/motley/internal/units"

// Shares of the datasheet's peak that training reaches.
const (
	matrixEfficiency    = 0.7
	attentionEfficiency = 0.4
	memoryEfficiency    = 0.8
	linkEfficiency      = 0.7
)

const (
	// activationTrips is how often a saved activation crosses the memory bus in a forward pass.
	activationTrips = 3
	// layerLaunch is the seconds that launching a layer's forward kernels takes, however small they are.
	layerLaunch = 400e-6
	// optimiserTraffic is the bytes that Adam reads and writes per parameter.
	optimiserTraffic = 40
	// overlap is the share of compute time that data-parallel traffic can hide behind.
	overlap = 0.8
	// Seconds per step of a ring.
	linkLatency    = 3e-6
	networkLatency = 10e-6
)

// stepTime follows 1F1B: one micro-batch crosses every stage, the rest follow at the pace of the
// slowest, and then the replicas combine their gradients and update.
func (r *run) stepTime() units.Seconds {
	var crossing, slowest, update float64
	for stage := range r.stages {
		compute := r.computeTime(stage)
		pass := compute + r.tensorTime(stage) + r.pipelineTime() + exposed(r.shardingTime(stage), compute)
		crossing += pass
		slowest = max(slowest, pass)
		update = max(update, r.gradientTime(stage, compute)+r.optimiserTime(stage))
	}
	return units.Seconds(crossing + (r.passes-1)*slowest + update)
}

// exposed is the part of traffic that compute does not hide. Some always shows, as the first and
// last transfers have nothing to run beside.
func exposed(traffic, compute float64) float64 {
	return traffic - overlap*min(traffic, compute)
}

// forwardEquivalents is a pass's work in units of its forward half. Backward costs two.
func (r *run) forwardEquivalents() float64 {
	if r.Recompute {
		return 4
	}
	return 3
}

// computeTime is one micro-batch, forward and backward, through a stage.
func (r *run) computeTime(stage int) float64 {
	share := r.tokens / float64(r.TP)
	bandwidth := r.GPU.MemoryBandwidth * memoryEfficiency
	layer := share * (r.Model.LayerMatrixFLOPs()/(r.peakFLOPs*matrixEfficiency) +
		r.Model.AttentionFLOPs(r.SeqLen)/(r.peakFLOPs*attentionEfficiency))
	traffic := activationTrips*r.savedBytes() + float64(r.Model.LayerParams())/float64(r.TP)*r.valueSize
	total := float64(r.stages[stage]) * r.forwardEquivalents() * max(layer+traffic/bandwidth, layerLaunch)
	if stage == r.PP-1 {
		total += 3 * share * (r.Model.HeadFLOPs()/(r.peakFLOPs*matrixEfficiency) + float64(r.Model.Vocab)*logitBytes/bandwidth)
	}
	return total
}

// tensorTime is two all-reduces a layer in each direction, and two more when recomputing.
func (r *run) tensorTime(stage int) float64 {
	allReduces := 2 * (r.forwardEquivalents() - 1) * float64(r.stages[stage])
	return allReduces * 2 * r.ringTime(r.boundaryBytes(), r.TP, 1)
}

// pipelineTime sends activations forward and their gradient back.
func (r *run) pipelineTime() float64 {
	if r.PP == 1 {
		return 0
	}
	bandwidth, latency := r.link(r.GPUs(), r.TP*r.DP)
	return 2 * (latency + r.boundaryBytes()/float64(r.TP)/bandwidth)
}

// shardingTime is ZeRO's traffic in every pass: stage 2 scatters the gradients, and stage 3 also
// gathers the weights for each direction, a layer at a time.
func (r *run) shardingTime(stage int) float64 {
	if r.ZeRO < 2 {
		return 0
	}
	layers := float64(r.stages[stage])
	once := layers * r.ringTime(r.stageParams(stage)*r.valueSize/layers, r.DP, r.TP)
	if r.ZeRO == 3 {
		return 3 * once
	}
	return once
}

// gradientTime is the traffic once a step that nothing hides. An all-reduce runs beside the last
// backward pass; ZeRO-2 has only the new weights left to gather, after it.
func (r *run) gradientTime(stage int, compute float64) float64 {
	const backwardShare = 2.0 / 3
	switch r.ZeRO {
	case 3:
		return 0
	case 2:
		return r.ringTime(r.stageParams(stage)*r.valueSize, r.DP, r.TP)
	default:
		return exposed(2*r.ringTime(r.stageParams(stage)*r.gradSize, r.DP, r.TP), backwardShare*compute)
	}
}

func (r *run) optimiserTime(stage int) float64 {
	params := r.stageParams(stage)
	if r.ZeRO > 0 {
		params /= float64(r.DP)
	}
	return params * optimiserTraffic / (r.GPU.MemoryBandwidth * memoryEfficiency)
}

// ringTime is an all-gather or reduce-scatter among ranks that are stride apart. An all-reduce is two.
func (r *run) ringTime(bytes float64, ranks, stride int) float64 {
	bandwidth, latency := r.link(ranks*stride, stride)
	n := float64(ranks)
	if ranks*stride > r.GPUsPerNode {
		// Only the steps that leave a node pay the network's latency.
		hops := float64(min(ranks, ceilDiv(ranks*stride, r.GPUsPerNode)))
		latency = linkLatency + latency*hops/n
	}
	return (n - 1) * (latency + bytes/n/bandwidth)
}

// link returns the slowest link of a group that spans this many ranks. Groups that interleave on a
// node, one per unit of stride, share its network.
func (r *run) link(span, stride int) (bandwidth, latency float64) {
	if span <= r.GPUsPerNode {
		return r.GPU.LinkBandwidth * linkEfficiency, linkLatency
	}
	shared := r.Network / float64(min(stride, r.GPUsPerNode))
	return min(shared, r.GPU.LinkBandwidth) * linkEfficiency, networkLatency
}
