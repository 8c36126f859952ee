package cost

import (
	"math"
	"sort"
)

// balance cuts the layers into stages so that the slowest is as fast as can be, if asked within
// each stage's memory. It reports false if no cut fits.
func (r *run) balance(inMemory bool) bool {
	layers := len(r.Model.Order)
	if r.fewest(0, r.PP) > layers { // there is no choice to make, and some stages may only pass values on
		for s := range r.stages {
			r.stages[s].first, r.stages[s].end = ceilDiv(s*layers, r.PP), ceilDiv((s+1)*layers, r.PP)
		}
		return !inMemory
	}
	r.cuts = resized(r.cuts, r.PP+1)
	if inMemory {
		if ok, _ := r.pack(math.Inf(1), true); !ok {
			return false
		}
	}
	// The pace starts at that of perfectly divisible layers, and rises to each next one that changes the cut.
	pace := r.idealPace()
	for ok, next := r.pack(pace, inMemory); !ok; ok, next = r.pack(pace, inMemory) {
		if math.IsInf(pace, 1) {
			return false
		}
		pace = next
	}

	// Packing loads the last stages. Move each cut towards an even share, as far as the pace allows.
	first := 0
	for s := range r.stages {
		end := r.cuts[s+1]
		share := r.span(s, first, layers) / float64(r.PP-s)
		for !inMemory && s < r.PP-1 && end < layers-r.fewest(s+1, r.PP) && r.span(s, first, end) < share && r.span(s, first, end+1) <= pace {
			end++
		}
		end = max(end, first+r.fewest(s, s+1))
		r.stages[s].first, r.stages[s].end = first, end
		first = end
	}
	return true
}

// fewest is the least number of layers in the stages from first up to end.
func (r *run) fewest(first, end int) int {
	layers := (end - first) * r.Chunks
	if first == 0 && end > 0 {
		layers += r.leading
	}
	if end == r.PP {
		layers += r.trailing
	}
	return layers
}

// idealPace credits each stage with its best speed, relative to the first, on any kind of layer.
func (r *run) idealPace() float64 {
	work, speed, first := 0.0, 0.0, r.table(0, 0)
	for s := range r.stages {
		best := 0.0
		for kind := range r.before {
			if own := r.table(0, s).layers[kind].pass; r.Model.Kinds[kind].Products > 0 {
				best = max(best, first.layers[kind].pass/own)
				if s == 0 {
					work += r.before[kind][len(r.Model.Order)] * own
				}
			}
		}
		speed += best
	}
	return work / max(1, speed)
}

// pack fills the stages from the last, each with all that it can run at this pace, and leaves in
// r.cuts where each begins. If layers are left over, it returns the least pace that could change that.
func (r *run) pack(pace float64, inMemory bool) (ok bool, next float64) {
	next, r.cuts[r.PP] = math.Inf(1), len(r.Model.Order)
	size := len(r.Model.Order) / r.PP // of the stage after, which most stages share
	for s := r.PP - 1; s >= 0; s-- {
		end, earliest := r.cuts[s+1], r.fewest(0, s)
		first := searchNear(earliest, end, end-size, func(i int) bool { return r.span(s, i, end) <= pace })
		if inMemory && first < end && !r.holds(s, first, end) {
			first = searchNear(first+1, end, end-size, func(i int) bool { return r.holds(s, i, end) })
		} else if first > earliest {
			next = min(next, r.span(s, first-1, end))
		}
		r.cuts[s], size = first, end-first
		if end-first < r.fewest(s, s+1) {
			return false, next
		}
	}
	return r.cuts[0] == 0, next
}

// searchNear returns the least number from low up to high that passes a test, which all above it pass too, or else high.
// It is quickest if that is the guess.
func searchNear(low, high, guess int, passes func(int) bool) int {
	for _, i := range [...]int{guess, guess - 1, guess + 1} {
		switch {
		case i < low || i >= high:
		case passes(i):
			high = i
		default:
			low = i + 1
		}
	}
	return low + sort.Search(high-low, func(i int) bool { return passes(low + i) })
}

// span is the time of one pass through these layers, on the slowest GPUs of a stage.
func (r *run) span(stage, first, end int) (slowest float64) {
	for lane := range r.lanes {
		time, layers := 0.0, r.table(lane, stage).layers
		for kind, before := range r.before {
			time += (before[end] - before[first]) * layers[kind].pass
		}
		if time > slowest { // which is quicker than max, as that looks out for NaN
			slowest = time
		}
	}
	return slowest
}

// holds reports whether a stage has room for these layers, without straining its allocator.
func (r *run) holds(stage, first, end int) bool {
	for lane := range r.lanes {
		t := r.table(lane, stage)
		if f, _ := r.footprint(t, stage, first, end, r.lanes[lane].passes); strain(&f, r.Nodes[t.nodes].GPU.Usable()) > 0 {
			return false
		}
	}
	return true
}

// shareOut gives each lane as many passes as lets the step end soonest, and every replica at least one.
func (r *run) shareOut() {
	left := ceilDiv(r.GlobalBatch, r.MicroBatch)
	// Start below the time at which all would end together if passes could be divided.
	work, speed := float64(left-r.DP), 0.0
	for _, l := range r.lanes {
		speed += float64(l.replicas) / l.slowest.total
	}
	for i := range r.lanes {
		l := &r.lanes[i]
		l.passes = max(1, int((work/speed-l.bubble)/l.slowest.total))
		left -= l.passes * l.replicas
	}
	for left > 0 {
		soonest := &r.lanes[0]
		for i := range r.lanes {
			if l := &r.lanes[i]; l.time(l.passes+1) < soonest.time(soonest.passes+1) {
				soonest = l
			}
		}
		soonest.passes++
		left -= soonest.replicas
	}
}

// shares lists each replica's passes. Where there is room for more than the batch, the last replicas run fewer.
func (r *run) shares() []int {
	var shares []int
	spare := -ceilDiv(r.GlobalBatch, r.MicroBatch)
	for _, l := range r.lanes {
		for range l.replicas {
			shares = append(shares, l.passes)
			spare += l.passes
		}
	}
	for i := len(shares) - 1; i >= 0 && spare > 0; i-- {
		if shares[i] > 1 {
			shares[i]--
			spare--
		}
	}
	return shares
}
