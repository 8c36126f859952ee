package cost

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/model"
)

func drawRun(t *rapid.T) (Workload, Hardware, Plan) {
	power := func(label string, most int) int { return 1 << rapid.IntRange(0, most).Draw(t, label) }
	m, _ := model.Builtin(rapid.SampledFrom(model.BuiltinNames()).Draw(t, "model"))
	p := Plan{DP: power("dp", 5), TP: power("tp", 3), PP: power("pp", 3), ZeRO: rapid.IntRange(0, 3).Draw(t, "zero"), MicroBatch: power("mb", 3)}
	w := Workload{Model: m, SeqLen: 128 * power("seq", 5), GlobalBatch: p.DP * p.MicroBatch * power("passes", 5)}
	return w, Hardware{GPU: rapid.SampledFrom(cluster.Builtin()).Draw(t, "gpu"), GPUsPerNode: power("node", 3), Network: 1e9 * float64(power("net", 8))}, p
}

func TestNoPlanBeatsTheHardwaresPeak(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, h, p := drawRun(t)
		flops := 3 * float64(w.Model.Layers) * w.Model.LayerMatrixFLOPs() * float64(w.SeqLen*w.GlobalBatch)
		got := Predict(w, h, p)
		if bound := flops / float64(p.GPUs()) / max(h.GPU.FP16, h.GPU.FP32); !(float64(got.Step) > bound) || math.IsInf(float64(got.Step), 0) {
			t.Fatalf("a step of %v s against a bound of %v s", float64(got.Step), bound)
		}
		if least := 16 * float64(w.Model.Params()) / float64(p.GPUs()); float64(got.Memory) < least {
			t.Fatalf("%v cannot hold its share of the state", got.Memory)
		}
	})
}

func TestFasterLinksNeverSlowAPlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, h, p := drawRun(t)
		before := Predict(w, h, p)
		h.Network *= 2
		h.GPU.LinkBandwidth *= rapid.Float64Range(1, 4).Draw(t, "link")
		if after := Predict(w, h, p); after.Step > before.Step || after.Memory != before.Memory {
			t.Fatalf("%+v became %+v", before, after)
		}
	})
}

func TestRecomputingTradesTimeForMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, h, p := drawRun(t)
		p.PP = 1
		plain := Predict(w, h, p)
		p.Recompute = true
		if lean := Predict(w, h, p); lean.Step <= plain.Step || lean.Memory >= plain.Memory {
			t.Fatalf("%+v became %+v", plain, lean)
		}
	})
}

func TestZeROStatesFollowThePaper(t *testing.T) {
	m, _ := model.Builtin("llama-2-7b")
	gpu, _ := cluster.Builtin().Find("a100")
	for zero, bytesPerParam := range []float64{16, 4 + 12.0/64, 2 + 14.0/64, 16.0 / 64} {
		r := newRun(Workload{Model: m, SeqLen: 1, GlobalBatch: 64}, Hardware{GPU: gpu}, Plan{DP: 64, TP: 1, PP: 1, ZeRO: zero, MicroBatch: 1})
		if got := (r.stateBytes(0) - r.unshardedBytes()) / float64(m.Params()); math.Abs(got/bytesPerParam-1) > 1e-3 {
			t.Errorf("ZeRO-%d holds %v bytes a parameter, want %v", zero, got, bytesPerParam)
		}
	}
}

func TestStagesCoverTheLayersEvenly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		layers := rapid.IntRange(1, 200).Draw(t, "layers")
		stages := Plan{PP: rapid.IntRange(1, layers).Draw(t, "pp")}.StageLayers(layers)
		if cluster.Layout(stages).GPUs() != layers || slices.Min(stages) < 1 || slices.Max(stages)-slices.Min(stages) > 1 {
			t.Fatalf("%v", stages)
		}
	})
}
