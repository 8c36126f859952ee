package shard

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

// stageRows bounds the linear program's rows for stages, as the solver is dense.
const stageRows = 64

// stageTime is a stage's time on each kind of device: for each vector, the seconds at a ratio of 1, and then those at any ratio.
type stageTime struct {
	terms []float64 // by kind, then vector
	size  float64
}

// stageTimes merges stages that are multiples of each other, which loses nothing, and then the smallest while there are too many.
func (b *breakdown) stageTimes() []stageTime {
	var times []stageTime
	width := len(b.vectors) + 1
	for _, s := range b.stages {
		terms := make([]float64, len(b.kinds)*width)
		for k, kind := range b.kinds {
			terms[k*width+width-1] = s.whole.seconds(kind.Rates)
			for _, w := range s.splits {
				terms[k*width+w.vector] += w.seconds(kind.Rates)
			}
		}
		if size := floats.Sum(terms); size > 0 && len(s.splits) > 0 {
			times = append(times, stageTime{terms, size})
		}
	}
	slices.SortStableFunc(times, func(a, b stageTime) int { return cmp.Compare(b.size, a.size) })
	var merged []stageTime
	for _, l := range times {
		nearest, least := 0, math.Inf(1)
		for i, m := range merged {
			distance := 0.0
			for j := range l.terms {
				distance += math.Abs(l.terms[j]/l.size - m.terms[j]/m.size)
			}
			if distance < least {
				nearest, least = i, distance
			}
		}
		if least > 1e-9 && len(merged) < max(2, stageRows/len(b.kinds)) {
			merged = append(merged, l)
			continue
		}
		floats.Add(merged[nearest].terms, l.terms)
		merged[nearest].size += l.size
	}
	return merged
}

// balance solves for the ratios that make the program fastest within this share of each device's memory. If none
// fit, it returns some that come close.
func (b *breakdown) balance(room float64) ratios {
	kinds, vectors := len(b.kinds), len(b.vectors)
	times := b.stageTimes()
	// The columns are each vector's ratios, how far each vector's largest ratio is below 1, and how far each stage
	// is below its size. Written so, all zeros is a solution to start from, and a reward makes the ratios add up to 1.
	const reward = 1e4
	ratio := func(v, k int) int { return v*kinds + k }
	p := linearProgram{costs: make([]float64, vectors*(kinds+1)+len(times))}
	scale := math.SmallestNonzeroFloat64
	for _, t := range b.traffic {
		if t.split != nil {
			p.costs[vectors*kinds+t.split.vector] -= t.slope
			scale += t.slope
		}
	}
	for i, l := range times {
		p.costs[vectors*(kinds+1)+i] = -l.size
		scale += l.size
		for k := range kinds {
			terms := l.terms[k*(vectors+1):]
			row := p.atMost(1 - terms[vectors]/l.size)
			for v := range vectors {
				row[ratio(v, k)] = terms[v] / l.size
			}
			row[vectors*(kinds+1)+i] = 1
		}
	}
	for i := range p.costs {
		p.costs[i] /= scale
	}
	for v := range vectors {
		sum := p.atMost(1)
		for k, kind := range b.kinds {
			sum[ratio(v, k)] = float64(len(kind.ranks))
			p.costs[ratio(v, k)] = -reward * float64(len(kind.ranks))
			largest := p.atMost(1)
			largest[ratio(v, k)], largest[vectors*kinds+v] = 1, 1
			if better := b.betterThan(k); better >= 0 {
				order := p.atMost(0)
				order[ratio(v, k)], order[ratio(v, better)] = 1, -1
			}
		}
	}
	b.limitMemory(&p, room)
	return b.ratiosFrom(p.solve())
}

func (b *breakdown) limitMemory(p *linearProgram, room float64) {
	for k, kind := range b.kinds {
		row := p.atMost(room)
		limit := &p.limits[len(p.limits)-1]
		for _, h := range b.held {
			if h.split == nil {
				*limit = max(0, *limit-h.bytes/kind.memory)
			} else {
				row[h.vector*len(b.kinds)+k] += h.bytes / kind.memory
			}
		}
	}
}

// betterThan returns the nearest kind that is faster and has as much memory, or -1. It never gets the smaller ratio.
func (m *machine) betterThan(k int) int {
	for better := k - 1; better >= 0; better-- {
		if m.kinds[better].memory >= m.kinds[k].memory {
			return better
		}
	}
	return -1
}

func (b *breakdown) ratiosFrom(solution []float64) ratios {
	if solution == nil {
		return b.ratios
	}
	found := ratios{b.vectorOf, slices.Clone(b.vectors)}
	for v := range found.vectors {
		own := solution[v*len(b.kinds):][:len(b.kinds)]
		for k := range own {
			own[k] = max(0, own[k])
			if better := b.betterThan(k); better >= 0 {
				own[k] = min(own[k], own[better])
			}
		}
		// A vector that nothing uses stays as it was, for the next search to try.
		if floats.Sum(own) > 1e-6 && b.uses(v) {
			found.vectors[v] = b.inProportion(func(k int) float64 { return own[k] })
		}
	}
	return found
}

func (b *breakdown) uses(vector int) bool {
	return slices.ContainsFunc(b.stages, func(s stage) bool {
		return slices.ContainsFunc(s.splits, func(w splitWork) bool { return w.vector == vector })
	})
}
