package plan

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

func qwen3MoE() model.Model {
	m := model.Transformer("qwen3-30b-a3b", model.Shape{
		Layers: 48, Hidden: 2048, Heads: 32, KVHeads: 4, HeadDim: 128, FFN: 6144, Vocab: 151936, Gated: true, QKNorm: true,
		Experts: model.Experts{Count: 128, PerToken: 8, FFN: 768},
	})
	m.Family = "qwen3_moe"
	return m
}

func TestMotleyRunsAPlanNearlyAsFastAsTheBestOfAll(t *testing.T) {
	for gpus, w := range map[string]cost.Workload{
		"8xh100,16xa100": workload("llama-3-8b", 4096, 256),
		"64xh100":        workload("llama-3-70b", 8192, 128),
		"8xh100":         workload("llama-3.1-8b", 131072, 16),
		"16xh100":        {Model: qwen3MoE(), SeqLen: 4096, GlobalBatch: 256},
	} {
		all, own := Search{Workload: w}.Scaling(inline(gpus)), Search{Workload: w, Stack: &Motley}.Scaling(inline(gpus))
		if len(own.Plans) == 0 {
			t.Fatalf("Motley cannot run %s on %s", w.Model.Name, gpus)
		}
		best, runs := all.Plans[0], own.Plans[0]
		share := best.Step / runs.Step
		t.Logf("%s on %s: %.2f, from %v at %v (%v) and %v at %v (%v)", w.Model.Name, gpus, share, runs.Plan, runs.Step, runs.Memory, best.Plan, best.Step, best.Memory)
		if share < 0.8 {
			t.Errorf("%s on %s reaches only %.2f of the best speed", w.Model.Name, gpus, share)
		}
	}
}

// The search skips what its bounds rule out, and the package has bounds of its own.
func TestNoPlanOfMotleysBeatsTheOneThatItFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := inline(rapid.SampledFrom([]string{"4xa40", "8xh100", "2xh100,4xa100"}).Draw(t, "cluster"))
		s := Search{Workload: drawWorkload(t), Stack: &Motley}.start(c)
		h := rapid.SampledFrom(s.gangs()).Draw(t, "gang")
		var want Candidate
		for _, split := range s.splits(h) {
			for _, size := range s.passSizes(split) {
				p := s.withPasses(split, size)
				for p.Chunks = 1; p.Chunks == 1 || p.Chunks <= mostChunks && s.interleaves(&p); p.Chunks++ {
					for p.Recompute = cost.KeepAll; p.Recompute <= cost.Full; p.Recompute++ {
						s.tryPlan(h, p, &want)
					}
				}
			}
		}
		if got := s.best(h); got.viable() != want.viable() || want.viable() && got.Step > 1.02*want.Step {
			t.Fatalf("on %v the search finds %v in %v, and trying all finds %v in %v", h, got.Plan, got.Step, want.Plan, want.Step)
		}
	})
}
