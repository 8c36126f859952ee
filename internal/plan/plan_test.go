package plan

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/units"
)

func inline(text string) *cluster.Cluster {
	c, err := cluster.ReadInline(text)
	if err != nil {
		panic(err)
	}
	return c
}

func workload(name string, seqLen, batch int) cost.Workload {
	m, _ := model.Builtin(name)
	return cost.Workload{Model: m, SeqLen: seqLen, GlobalBatch: batch}
}

func drawWorkload(t *rapid.T) cost.Workload {
	return workload(rapid.SampledFrom(model.BuiltinNames()).Draw(t, "model"), 1024, rapid.IntRange(1, 24).Draw(t, "batch"))
}

// bruteForce tries every combination of small integers on one node.
func bruteForce(w cost.Workload, h cost.Hardware) units.Seconds {
	fastest := units.Seconds(math.Inf(1))
	for i := range 8 * 8 * 8 * 4 * 2 {
		p := cost.Plan{DP: 1 + i%8, TP: 1 + i/8%8, PP: 1 + i/64%8, ZeRO: i / 512 % 4, Recompute: i >= 2048}
		if p.GPUs() != h.GPUsPerNode || w.Model.KVHeads%p.TP != 0 || w.Model.FFN%p.TP != 0 || p.PP > 1 && p.ZeRO > 1 {
			continue
		}
		for p.MicroBatch = 1; p.MicroBatch <= w.GlobalBatch; p.MicroBatch++ {
			if e := cost.Predict(w, h, p); w.GlobalBatch%(p.DP*p.MicroBatch) == 0 && e.Memory <= h.GPU.Memory {
				fastest = min(fastest, e.Step)
			}
		}
	}
	return fastest
}

func TestSearchEqualsBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, gpus := drawWorkload(t), rapid.IntRange(1, 8).Draw(t, "gpus")
		c := inline(fmt.Sprintf("%dx%s", gpus, rapid.SampledFrom([]string{"t4", "a40", "h100"}).Draw(t, "gpu")))
		got := units.Seconds(math.Inf(1))
		if plans := Splits(w, c, gpus).Plans; len(plans) > 0 {
			got = plans[0].Step
		}
		if want := bruteForce(w, cost.Hardware{GPU: c.Types[0], GPUsPerNode: gpus, Network: cluster.DefaultNetwork}); got != want {
			t.Fatalf("the search finds %v, brute force %v", got, want)
		}
	})
}

func TestRankedPlansFitTheClusterAndRemediesFitMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := drawWorkload(t)
		c := inline(fmt.Sprintf("%dxa100,%dxt4", rapid.IntRange(1, 45).Draw(t, "a100"), rapid.IntRange(1, 20).Draw(t, "t4")))
		result := Scaling(w, c)
		if (len(result.Plans) == 0) != (result.Closest != nil) || !slices.IsSortedFunc(result.Plans, faster) {
			t.Fatalf("%+v", result)
		}
		for _, p := range result.Plans {
			if !p.Fits() || p.GPUs() > c.Capacity()[c.TypeNamed(p.Hardware.GPU.Name)] || w.GlobalBatch%(p.DP*p.MicroBatch) != 0 {
				t.Fatalf("%+v", p)
			}
		}
		if result.Closest != nil {
			for _, remedy := range Remedies(w, *result.Closest) {
				w.SeqLen = remedy.SeqLen
				if cost.Predict(w, remedy.Hardware, remedy.Plan).Memory > remedy.Hardware.GPU.Memory {
					t.Fatalf("%+v does not fit", remedy)
				}
			}
		}
	})
}

func TestMenuOffersOnlyWhatFits(t *testing.T) {
	w := workload("llama-2-7b", 1024, 32)
	w.FP32 = true
	entries, _ := Menu(Needs{Workload: &w, Types: []int{0}, MinGPUs: 1, MaxGPUs: 4, Batch: 32}, inline("8xa100"))
	var shapes []string
	for _, e := range entries {
		shapes = append(shapes, fmt.Sprint(e.Shape.GPUs, e.Shape.Strategy))
	}
	// The state alone is 100 GiB, so it has to be sharded.
	if fmt.Sprint(shapes) != "[2fsdp 3fsdp 4fsdp]" {
		t.Errorf("got %v", shapes)
	}
}

func TestMeasurementsCorrectTheNearestEntries(t *testing.T) {
	entries, _ := Menu(Needs{Types: []int{0}, MinGPUs: 1, MaxGPUs: 4}, inline("4xcpu"))
	menu := entries.Believed([]Measurement{{Shape{"cpu", 1, DDP}, 10}, {Shape{"cpu", 3, DDP}, 8}})
	var got []string
	for _, size := range menu.Sizes {
		got = append(got, fmt.Sprintf("%.1f", float64(size.Options[0].Step)))
	}
	if fmt.Sprint(got) != "[10.0 11.0 8.0 6.5]" {
		t.Errorf("got %v", got)
	}
}
