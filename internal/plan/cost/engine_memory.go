package cost

import (
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/units"
)

// engineStage is what the layers on one GPU need, in bytes unless they are parameters.
type engineStage struct {
	// blocks is their activations in every pass under way, and onePass those that one backward pass frees.
	blocks, onePass float64
	// embedded is the embedding's result, where it is whole and the blocks take only a part.
	embedded     float64
	head, logits float64
	// working is what a block needs for the length of its backward pass, and oneBlock the most that one keeps.
	working, oneBlock float64
	casts, cached     float64
	// The trained parameters of the embedding, of the head, and of the largest block and tensor.
	embedding, headMatrix, block, tensor, blockTensor float64
	// gatheredBlock is all the parameters of the largest block.
	gatheredBlock float64
}

func (r *run) engineStage(t *table, stage, first, end, passes int) (s engineStage) {
	inFlight := r.engineInFlight(stage, end-first, passes)
	for kind := range t.layers {
		c, n := &t.layers[kind], r.before[kind][end]-r.before[kind][first]
		if n == 0 {
			continue
		}
		s.casts += n * c.casts
		s.tensor = max(s.tensor, r.trainedOf(c.largest))
		s.logits += c.logits * r.profile.Constants[KeptLogitsFactor]
		switch r.Model.Kinds[kind].Role {
		case model.Embedding:
			s.embedding = c.trained
			if r.SeqParallel || r.CP > 1 {
				s.embedded = t.tokens * float64(r.CP*r.Model.Shape.Hidden) * r.residualSize()
			}
		case model.Head:
			s.head, s.headMatrix = c.saved, c.trained+r.trainedOf(c.tied)
		default:
			s.blocks += inFlight * n * c.saved
			s.onePass += n * c.saved / float64(r.Chunks)
			s.cached += inFlight * n * c.cached
			s.working, s.oneBlock = max(s.working, c.transient+c.working), max(s.oneBlock, c.saved)
			s.block, s.blockTensor = max(s.block, c.trained+r.trainedOf(c.routed)), max(s.blockTensor, r.trainedOf(c.largest))
			s.gatheredBlock = max(s.gatheredBlock, c.dense+c.routed)
		}
	}
	if r.LoRARank > 0 { // passes share only the copies of trained weights
		s.casts *= inFlight
	}
	return s
}

// groupOf is the most passes that an interleaved pipeline takes through one chunk before the next: PP, or more where they do not come out even.
func groupOf(p *Plan, passes int) int { return ceilDiv(passes, max(1, passes/p.PP)) }

// runsInFlight counts the forward passes through one chunk whose activations a stage holds at once.
func runsInFlight(p *Plan, stage, passes int) int {
	if p.Chunks <= 1 {
		return min(passes, p.PP-stage)
	}
	return min(passes*p.Chunks, 2*(p.PP-1-stage)+(p.Chunks-1)*groupOf(p, passes)+1)
}

// sumsEarly reports whether a stage has gradients by the time that it holds the most activations.
func sumsEarly(p *Plan, stage, passes int) bool {
	return passes > 1 && (p.Chunks > 1 || passes > p.PP-stage)
}

// engineInFlight is inFlight for a stage of this many layers in the package. Its first chunks, which have
// a block more where the blocks do not come out even, wait longest.
func (r *run) engineInFlight(stage, layers, passes int) float64 {
	runs := runsInFlight(&r.Plan, stage, passes)
	if r.Chunks == 1 {
		return float64(runs)
	}
	blocks := max(1, layers-r.fewest(stage, stage+1)+r.Chunks)
	ofLarger := min(runs, blocks%r.Chunks*min(2*groupOf(&r.Plan, passes), passes))
	return float64(runs*(blocks/r.Chunks)+ofLarger) / float64(blocks)
}

// engineState fills in what an update needs, all of it in 32 bits and sharded under any level of ZeRO.
func (r *run) engineState(t *table, h holding, f *Footprint) (host units.Bytes) {
	own, moments := r.shard(t, 1, h.trained), adamBytes*r.profile.Constants[StateFactor]
	f[Weights] = own*masterBytes + (r.shard(t, 1, h.all)-own)*r.frozenSize()
	f[Gradients] = own * masterBytes
	if r.OffloadCPUs > 0 { // the host gets copies of the weights and gradients
		return units.Bytes(own * (moments + 2*masterBytes))
	}
	f[OptimiserState] = own * moments
	return 0
}

// engineBuffers is the bytes that weights and gradients take on their way to and from their resting place.
type engineBuffers struct {
	// copies is the weights in the form that passes use, and lateCopies those that are left as a backward pass ends.
	copies, lateCopies float64
	// The head's gradient, when it is made and while it waits for the embedding's.
	freshHead, waitingHead float64
	// What a block's backward pass has as it begins and as it ends, and what it leaves beside the next one's.
	blockStart, blockEnd, blockLeft float64
	// outer is what the embedding and the head need at either end of a pass.
	outer float64
}

// replicatedBuffers is for plans without FSDP. A new gradient is held twice until it is added to the sum, if there is one.
func (r *run) replicatedBuffers(s *engineStage, stage int, summed bool) engineBuffers {
	b := engineBuffers{copies: s.casts, freshHead: s.headMatrix * masterBytes}
	b.blockStart = s.blockTensor * masterBytes
	if r.PP > 1 {
		b.lateCopies = s.casts
	}
	if summed {
		b.outer = s.embedding * masterBytes
	}
	if stage == 0 && r.Model.Shape.Tied {
		b.waitingHead = b.freshHead
		b.outer += 2 * b.freshHead // and the sum of the two
	}
	return b
}

// shardedBuffers is for FSDP, which gathers weights and makes their gradients in 16 bits, and copies those
// into a reduce-scatter's input of 32 unless it keeps them whole.
func (r *run) shardedBuffers(s *engineStage, h *holding, passes int) engineBuffers {
	value, outer := r.valueSize, h.outer.all*r.valueSize
	b := engineBuffers{
		copies: h.all.total() * value, lateCopies: h.all.total() * value, freshHead: s.headMatrix * value, waitingHead: s.headMatrix * value,
		blockStart: s.blockTensor * value, blockEnd: s.block * value, outer: (s.embedding + s.headMatrix) * value,
	}
	if r.ZeRO > 1 || passes == 1 {
		b.blockLeft = s.block * masterBytes
		b.blockEnd += b.blockLeft
		b.outer += h.outer.trained * masterBytes
	}
	if r.ZeRO == 3 || passes == 1 { // the gathered weights go before the reduce-scatter
		b.lateCopies = outer
		b.outer -= outer
	}
	if r.ZeRO == 3 { // this block's weights, and the next one's
		b.copies = outer
		b.blockStart += 2 * s.gatheredBlock * value
		b.blockEnd += s.gatheredBlock * value
	}
	b.outer = max(b.outer, outer+s.gatheredBlock*value) // an all-gather's result is copied out of its buffer
	return b
}

// engineFootprint is footprint in the package. Activations go as gradients come, so it takes the fullest of several moments.
func (r *run) engineFootprint(t *table, stage, first, end, passes int) (f Footprint, host units.Bytes) {
	h, s := r.held(t, stage, first, end), r.engineStage(t, stage, first, end, passes)
	host = r.engineState(t, h, &f)
	final, most := f[Gradients], 0.0
	at := func(gradients, activations, logits, buffers float64) {
		if total := gradients + activations + logits + buffers; total > most {
			most, f[Gradients], f[Activations], f[Logits], f[Buffers] = total, gradients, activations, logits, buffers
		}
	}

	// Gradients are cleared at each step, unless they lie in DDP's buckets. ZeRO-1 keeps them whole until the last pass.
	inBuckets := r.ZeRO == 0 && r.DP > 1 && r.TP*r.PP*r.CP*r.EP == 1
	early, late := 0.0, final
	if r.ZeRO == 1 && passes > 1 {
		late = h.trained.total() * masterBytes
	}
	if inBuckets || sumsEarly(&r.Plan, stage, passes) {
		early = late
	}
	var b engineBuffers
	if r.ZeRO == 0 {
		b = r.replicatedBuffers(&s, stage, inBuckets || passes > 1)
	} else {
		b = r.shardedBuffers(&s, &h, passes)
	}
	ofHead := b.waitingHead
	if early == 0 {
		ofHead = b.freshHead
	}
	// inBlock is the most that a block's backward pass takes beside these activations, which include its own.
	inBlock := func(gradients, activations, buffers, left float64) {
		at(gradients, activations+s.working, 0, buffers+b.blockStart+left)
		at(gradients, activations-s.oneBlock, 0, buffers+b.blockEnd)
	}
	others := s.blocks - s.onePass

	if r.MicroBatch == 1 { // the check that a loss splits takes two samples forward, whose embeddings are cast or summed
		at(0, 2*2*s.embedded, 0, b.copies)
	}
	at(early, s.blocks+s.embedded+s.working/2, 0, b.copies+b.blockStart)
	at(early, s.blocks+s.head, s.logits, b.copies+b.freshHead)
	inBlock(early, s.blocks, b.copies+ofHead, 0)
	inBlock(early, max(s.oneBlock, s.blocks-s.oneBlock), b.copies+ofHead, b.blockLeft)
	inBlock(late, others+s.oneBlock, b.lateCopies+b.waitingHead, b.blockLeft)
	at(late, others+s.embedded, 0, b.lateCopies+b.outer)
	if r.OffloadCPUs == 0 { // the optimiser's temporaries
		at(final, 0, 0, min(final, max(stepBytesAtOnce, r.shard(t, 1, params{dense: s.tensor})*masterBytes)))
	}
	f[Cache] = s.cached + (s.working+s.logits+b.blockEnd)*r.profile.Constants[Fragmentation]
	return f, host
}

// headroom is the share of the package's tensors that a GPU needs beside them and the workspace: for the gaps
// that the allocator cannot close, and for the prediction's own error.
const headroom = 0.03
