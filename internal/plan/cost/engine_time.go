package cost

// exchange is the time of a collective on a stage's blocks, which may run beside compute, and on the rest, which cannot.
type exchange struct{ blocks, outer float64 }

func (e exchange) total() float64 { return e.blocks + e.outer }

// hide adds the exchanges of a pass of this length, each beside its own direction.
func (r *run) hide(p *timing, forward, back exchange, pass float64) {
	k, forwards := r.profile.Constants[Overlap], pass/(1+backward)
	if r.Recompute == Full {
		forwards = pass / (2 + backward)
	}
	p.overlap(DataTraffic, forward.blocks, forwards, k)
	p.overlap(DataTraffic, back.blocks, pass-forwards, k)
	p.times[DataTraffic] += forward.outer + back.outer
}

func (r *run) exchange(t *table, h *holding, kind Collective, all params, outer, size float64) exchange {
	all.dense -= outer
	replicas := t.fabric.group(t.dp*r.CP, t.tp)
	return exchange{r.byLayer(t, h, kind, all, size), replicas.time(kind, outer*size)}
}

func (r *run) gatherWeights(t *table, h *holding) exchange {
	return r.exchange(t, h, AllGather, h.all, h.outer.all, r.valueSize)
}

func (r *run) sumGradients(t *table, h *holding) exchange {
	kind := ReduceScatter
	if r.ZeRO == 0 {
		kind = AllReduce
	}
	return r.exchange(t, h, kind, h.trained, h.outer.trained, masterBytes)
}

// enginePassTraffic is ZeRO's in every pass, in a pipeline too. The embedding and the head are gathered once for both directions.
func (r *run) enginePassTraffic(t *table, h *holding) (forward, back exchange) {
	if r.ZeRO >= 2 {
		back = r.sumGradients(t, h)
	}
	if r.ZeRO == 3 {
		forward = r.gatherWeights(t, h)
		back.blocks += forward.blocks
	}
	return forward, back
}

// engineStepTraffic is what runs once a step: beside the first forward pass, and beside the last backward one.
func (r *run) engineStepTraffic(t *table, h *holding) (gather, sum exchange) {
	if r.ZeRO == 1 || r.ZeRO == 2 {
		gather = r.gatherWeights(t, h)
	}
	if r.ZeRO <= 1 {
		sum = r.sumGradients(t, h)
	}
	if r.ZeRO == 0 && h.outer.trained > 0 { // the head's gradient is ready first, so only the embedding's comes too late
		hidden := sum.outer * (1 - h.embedding/h.outer.trained)
		sum = exchange{sum.blocks + hidden, sum.outer - hidden}
	}
	return gather, sum
}

// engineUpdate is update in the package, less a tied weight's sum.
func (r *run) engineUpdate(t *table, h *holding, compute float64) (p timing) {
	k := &r.profile.Constants
	gather, sum := r.engineStepTraffic(t, h)
	r.hide(&p, exchange{gather.blocks * k[GatherFactor], gather.outer * k[GatherFactor]}, sum, compute)

	own := r.shard(t, 1, h.trained)
	if r.OffloadCPUs == 0 {
		p.times[Optimiser] = own * unfusedUpdateTraffic / t.rates.Memory * k[OptimiserFactor]
		return p
	}
	// Once the backward pass is over, weights and gradients go to the host, and the weights come back.
	p.times[Optimiser] = r.hostUpdate(own)
	p.times[OffloadTraffic] = 3 * own * masterBytes / r.Nodes[t.nodes].GPU.HostBandwidth
	return p
}
