package shard

import (
	"bytes"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestNeverSlowerThanDataParallelism(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := randomGraph(t, 12)
		s := randomRig(t).synthesise(g)
		if s.best.seconds > min(s.even.seconds, s.proportional.seconds)*(1+1e-9) {
			t.Fatalf("%g, beside %g and %g", s.best.seconds, s.proportional.seconds, s.even.seconds)
		}
		if !slices.IsSortedFunc(s.rounds, func(a, b float64) int { return int(math.Copysign(1, b-a)) }) || len(s.rounds) >= mostRounds {
			t.Fatalf("the rounds gave %v", s.rounds)
		}
		for _, vector := range s.best.vectors {
			total := 0.0
			for k, kind := range s.kinds {
				total += vector[k] * float64(len(kind.ranks))
			}
			if slices.Min(vector) < 0 || !near(total, 1) {
				t.Fatalf("the ratios are %v", vector)
			}
		}
	})
}

func TestProportionalBatchesAreNoSlowerThanEvenOnes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// Rounding could undo this on a batch of a few samples.
		s := randomRig(t).synthesise(mlp(rapid.IntRange(200, 5000).Draw(t, "batch"), 32, 2))
		if s.proportional.seconds > s.even.seconds*(1+1e-9) || !near(s.proportional.trafficSeconds(), s.even.trafficSeconds()) {
			t.Fatalf("%g, beside %g", s.proportional.seconds, s.even.seconds)
		}
	})
}

func TestEqualDevicesGetEqualShares(t *testing.T) {
	for _, d := range (rig{speeds: []float64{1e9, 1e9, 1e9}, bandwidth: 1e9}).synthesise(mlp(600, 60, 2)).program().Devices {
		if !near(d.Share, 1.0/3) {
			t.Errorf("a share of %g", d.Share)
		}
	}
}

func TestPaddingForEvenShardsAndBroadcastsForSkewedOnes(t *testing.T) {
	g := mlp(1000, 1000, 1)
	l := newLayout(rig{speeds: []float64{2, 1, 1, 1}, latency: 1e-5, bandwidth: 1e9}.machine(g),
		ratios{[]int{0, 1}, [][]float64{{0.25, 0.25}, {0.97, 0.01}}})
	for segment, grouped := range []bool{false, true} {
		shards := l.place(form{gathered, 0, cut{1000, segment}})
		for _, move := range []traffic{l.move(&g.tensors[0], shards, placed{}), l.move(&g.tensors[0], placed{property: reduced}, shards)} {
			if move.grouped != grouped {
				t.Errorf("%v: grouped is %t", shards.split.sizes, move.grouped)
			}
		}
	}
}

func TestSufficientFactorsPayOnlyForFewRows(t *testing.T) {
	for rows, want := range map[int]bool{64: true, 65536: false} {
		// The layer lies between operators that are split by rows alone, and its own columns cannot be split.
		s := newSketch(map[rune]int{'b': rows, 'i': 4096, 'o': 4096})
		x := s.op("layer", "bo", "io", object{"flops": 2 * rows * 4096 * 4096, "affine": true}, s.input("bi"), s.parameter("oi"))
		found := rig{speeds: []float64{2e12, 1e12, 1e12, 1e12}, latency: 1e-5, bandwidth: 1e9}.synthesise(s.graph(s.op("norm", "bo", "o", nil, x)))
		if got := slices.ContainsFunc(found.lines(), func(l Line) bool { return l.Factors }); got != want {
			t.Errorf("%d rows: %+v", rows, found.lines())
		}
	}
}

func TestAWideLayerThatCanBeSplitIsNotAllReduced(t *testing.T) {
	found := rig{speeds: []float64{2e12, 1e12, 1e12, 1e12}, latency: 1e-5, bandwidth: 1e9}.synthesise(mlp(64, 4096, 2))
	if slices.ContainsFunc(found.lines(), func(l Line) bool { return l.Summed }) {
		t.Errorf("got %+v", found.lines())
	}
}

func TestAFasterDeviceNeverGetsFewerExperts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		experts, r := rapid.IntRange(5, 23).Draw(t, "experts"), randomRig(t)
		s := newSketch(map[rune]int{'b': 8, 'e': experts, 'd': 64, 'h': 256})
		x := s.op("up", "beh", "dh", object{"flops": 16 * experts * 64 * 256}, s.input("bed"), s.parameter("edh"))
		x = s.op("down", "bed", "dh", object{"flops": 16 * experts * 64 * 256}, x, s.parameter("ehd"))
		r.latency = 0
		lines := r.synthesise(s.graph(x)).lines()
		line := lines[slices.IndexFunc(lines, func(l Line) bool { return l.Does == "up" })]
		if line.To[0] != "G1" {
			t.Fatalf("the experts are not split: %+v", line)
		}
		for i, own := range line.Pieces {
			for j, other := range line.Pieces {
				if r.speeds[i] > r.speeds[j] && own < other {
					t.Fatalf("speeds %v get %v", r.speeds, line.Pieces)
				}
			}
		}
	})
}

func TestOrderAndUnitsDoNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g, r := randomGraph(t, 8), randomRig(t)
		r.latency, r.speeds = 0, slices.Compact(slices.Sorted(slices.Values(r.speeds)))
		const k = 8
		order, other := rapid.Permutation(r.speeds).Draw(t, "order"), rig{bandwidth: k * r.bandwidth}
		for _, speed := range order {
			other.speeds = append(other.speeds, k*speed)
		}
		p, q := r.synthesise(g).program(), other.synthesise(g).program()
		for rank, speed := range order {
			if !near(float64(p.Step), k*float64(q.Step)) || !near(q.Devices[rank].Share, p.Devices[slices.Index(r.speeds, speed)].Share) {
				t.Fatalf("%+v became %+v", p.Prediction, q.Prediction)
			}
		}
		if !bytes.Equal(p.JSON(), r.synthesise(g).program().JSON()) {
			t.Fatal("a second run gives another program")
		}
	})
}

func TestMemoryIsALimit(t *testing.T) {
	g := mlp(4096, 1024, 4)
	r := rig{speeds: []float64{4e12, 1e12, 1e12}, latency: 1e-5, bandwidth: 1e10}
	free := r.synthesise(g).program()
	need, last := float64(free.Devices[0].Memory), free.Step
	for _, share := range []float64{0.9, 0.6, 0.3} {
		r.memory = []float64{share * need, need, need}
		p := r.synthesise(g).program()
		if !p.Fits() || p.Proportional.Fits() || float64(p.Devices[0].Memory) > share*need || p.Step < last || p.Step > 4*free.Step {
			t.Errorf("with %g of the memory: %+v", share, p.Prediction)
		}
		last = p.Step
	}
	// The weights, their gradients and Adam's state alone are more than this.
	const state = 16 * 8 << 20
	r.memory = []float64{state / 3, state / 3, state / 3}
	if p := r.synthesise(g).program(); p.Fits() || p.Fill >= p.Even.Fill {
		t.Errorf("got %+v", p.Prediction)
	}
}

func TestOnlyAsManyBlocksAsNeedToGiveUpSpeedForMemory(t *testing.T) {
	g := mlp(1<<16, 256, 16)
	r := rig{speeds: []float64{1e12, 1e12}, latency: 1e-3, bandwidth: 1e9}
	free := r.synthesise(g).program()
	// Storing one block's weights in shards saves 0.5 MiB on each device.
	r.memory = slices.Repeat([]float64{float64(free.Devices[0].Memory) - 2<<20}, 2)
	if p := r.synthesise(g).program(); !p.Fits() || float64(p.Devices[0].Memory) < r.memory[0]-1<<20 {
		t.Errorf("%+v became %+v", free.Prediction, p.Prediction)
	}
}

func TestAnOddReshapeLeavesTheBatchInSamples(t *testing.T) {
	s := newSketch(map[rune]int{'b': 12, 'h': 2, 'i': 8, 'o': 8, 'r': 48})
	x := s.linear(s.input("bi"), "o")
	g := s.graph(s.op("reshape", "hr", "", object{"letters": "a.->a."}, x))
	if a := g.tensors[g.ops[0].out[0]].axes[0]; a != (axis{12, true}) {
		t.Errorf("the batch is %+v", a)
	}
}
