package shard

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"pgregory.net/rapid"
)

// oneStage is this much split work, and a collective that takes slope × the largest share.
func oneStage(speeds []float64, flops, slope float64) *breakdown {
	g := mlp(2, 2, 1)
	m := rig{speeds: speeds}.machine(g)
	l := newLayout(m, uniformRatios(g, m.even()))
	by := l.split(cut{pieces: 600})
	return &breakdown{layout: l, stages: []stage{{splits: []splitWork{{by, work{matrix: flops}}}}}, traffic: []traffic{{slope: slope, split: by}}}
}

func TestTheWorkedLinearProgram(t *testing.T) {
	for _, c := range []float64{0, 1, 2.9, 3.1, 50} {
		found, want, time := oneStage([]float64{2, 1}, 3, c).balance(1).vectors[0], []float64{2.0 / 3, 1.0 / 3}, 1+2*c/3
		if c > 3 {
			want, time = []float64{0.5, 0.5}, 1.5+c/2
		}
		if !floats.EqualApprox(found, want, 1e-6) || !near(max(found[0]*3/2, found[1]*3)+c*found[0], time) {
			t.Errorf("c = %g gives %v, want %v", c, found, want)
		}
	}
}

func TestRatiosGoFromProportionalToEvenAsCollectivesGrowDearer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		speeds, largest := randomRig(t).speeds, 1.0
		for _, slope := range []float64{0, 0.1, 0.3, 1, 3, 1000} {
			b := oneStage(speeds, 1e9, slope)
			found := b.balance(1).vectors[0]
			if found[0] > largest+1e-6 || slope == 0 && !floats.EqualApprox(found, b.bySpeed(), 1e-6) || slope == 1000 && !floats.EqualApprox(found, b.even(), 1e-6) {
				t.Fatalf("a slope of %g gives %v", slope, found)
			}
			largest = found[0]
		}
	})
}

func TestRatiosAreTheBestOnAGrid(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		b := oneStage([]float64{5, 2}, 1, rapid.Float64Range(0, 2).Draw(t, "slope"))
		by := b.traffic[0].split
		for range rapid.IntRange(0, 5).Draw(t, "stages") {
			amount := rapid.Float64Range(0.01, 3)
			b.stages = append(b.stages, stage{work{matrix: amount.Draw(t, "whole")}, []splitWork{{by, work{matrix: amount.Draw(t, "split")}}}})
		}
		most := rapid.Float64Range(0.51, 1).Draw(t, "share that fits")
		b.held = []memoryUse{{nil, 0.5e18}, {by, 0.5e18 / most}}
		seconds := func(fast float64) float64 {
			total := b.traffic[0].slope * max(fast, 1-fast)
			for _, s := range b.stages {
				total += max((s.whole.matrix+fast*s.splits[0].matrix)/5, (s.whole.matrix+(1-fast)*s.splits[0].matrix)/2)
			}
			return total
		}
		found := b.balance(1).vectors[0][0]
		for fast := 1 - most; fast <= most; fast += 0.002 {
			if found > most+1e-6 || seconds(fast) < seconds(found)*(1-1e-6) {
				t.Fatalf("%g takes %g, and %g takes %g", found, seconds(found), fast, seconds(fast))
			}
		}
	})
}

func TestRounding(t *testing.T) {
	m := rig{speeds: []float64{3, 2, 1}}.machine(mlp(2, 2, 1))
	if sizes := m.round([]float64{0.45, 0.35, 0.20}, 7); !slices.Equal(sizes, []int{3, 3, 1}) {
		t.Errorf("got %v", sizes)
	}
	rapid.Check(t, func(t *rapid.T) {
		m, pieces := randomRig(t).machine(mlp(2, 2, 1)), rapid.IntRange(1, 1000).Draw(t, "pieces")
		ratios := m.inProportion(func(int) float64 { return rapid.Float64Range(0.001, 1).Draw(t, "weight") })
		sizes, total := m.round(ratios, pieces), 0
		for k, kind := range m.kinds {
			for _, rank := range kind.ranks {
				total += sizes[rank]
				if math.Abs(float64(sizes[rank])-ratios[k]*float64(pieces)) >= 1 || sizes[rank] > sizes[kind.ranks[0]] {
					t.Fatalf("%v of %d gives %v", ratios, pieces, sizes)
				}
			}
		}
		if total != pieces {
			t.Fatalf("%v does not add up to %d", sizes, pieces)
		}
	})
}

func TestSegmentsGetTheirOwnRatiosAndPayToResplit(t *testing.T) {
	s := newSketch(map[rune]int{'b': 600, 'i': 8, 'o': 4000})
	s.block = "0"
	x := s.op("heavy", "bi", "i", object{"flops": 3e8}, s.linear(s.linear(s.input("bi"), "o"), "i"))
	// Here every device has to gather wide rows again and again, so shares by speed are not best.
	s.block = "1"
	x = s.linear(x, "o")
	for range 4 {
		x = s.op("odd", "bo", "", object{"letters": nil}, s.op("rows", "bo", "o", object{"flops": 3e7}, x))
	}
	found := rig{speeds: []float64{3e10, 1e10}, bandwidth: 2e9}.synthesise(s.graph(x))
	first, second := found.best.vectors[found.best.vectorOf[0]], found.best.vectors[found.best.vectorOf[1]]
	resplits := slices.ContainsFunc(found.lines(), func(l Line) bool { return l.Does == "all-to-all" && l.From[0] == l.To[0] && l.Traffic > 0 })
	if math.Abs(first[0]-0.75) > 0.01 || math.Abs(second[0]-0.75) < 0.2 || !resplits {
		t.Errorf("ratios %v and %v, in %+v", first, second, found.lines())
	}
}
