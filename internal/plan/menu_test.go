package plan

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/estimate/curve"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

var everyFeature = []Feature{DDP, FSDP, Recompute, Offload, TP, PP, Program, Uneven, Grow, Fork}

func labels(entries Entries) string {
	var all []string
	for _, e := range entries {
		all = append(all, fmt.Sprint(e.Shape.GPUs, ":", e.Plan))
	}
	return strings.Join(all, " ")
}

func knownToRun(features ...Feature) Experience {
	return Experience{Abilities: &Abilities{Features: features, TPDegrees: []int{2}, Blocks: 2, Batch: 8}}
}

func TestAJobIsOfferedOnlyWhatItsFileAndItsScriptAllow(t *testing.T) {
	refusing := knownToRun(everyFeature...)
	refusing.Refused = []Feature{PP}
	for want, needs := range map[string]Needs{
		"1:ddp 2:ddp 3:ddp 4:ddp":           {},
		"1:ddp 2:ddp 4:ddp":                 {Batch: 8},
		"3:ddp":                             {Batch: 8, MinGPUs: 3, MaxGPUs: 3},
		"1:ddp 2:ddp 3:ddp":                 {Batch: 3, Experience: knownToRun(DDP, Uneven)},
		"2:ddp 4:ddp":                       {MinGPUs: 2, Features: everyFeature, Experience: knownToRun(DDP)},
		"1:ddp 2:fsdp 3:fsdp 4:fsdp":        {Features: []Feature{FSDP}},
		"1:ddp 2:ddp-tp2 4:ddp-tp2":         {Features: []Feature{TP}, Experience: knownToRun(everyFeature...)},
		"1:ddp 2:ddp-pp2-mb1 4:ddp-pp2-mb1": {Features: []Feature{PP}, Experience: knownToRun(everyFeature...)},
		"2:ddp 2:ddp-tp2":                   {MinGPUs: 2, MaxGPUs: 2, Features: []Feature{DDP, TP, PP}, Experience: refusing},
		"2:ddp 4:ddp-grow2":                 {MinGPUs: 2, GrowBatch: true, Experience: knownToRun(everyFeature...)},
		"3:ddp-tp3 1:ddp 2:ddp 4:ddp":       {Running: []Shape{{"cpu", 3, Recipe{TP: 3}}}, Experience: knownToRun(DDP)},
	} {
		needs.Types, needs.MinGPUs, needs.MaxGPUs = []int{0}, max(1, needs.MinGPUs), leastStated(4, needs.MaxGPUs)
		if entries, _ := Menu(needs, inline("4xcpu")); labels(entries) != want {
			t.Errorf("got %s, want %s", labels(entries), want)
		}
	}
}

func TestMenuOffersOnlyWhatFits(t *testing.T) {
	w := workload("llama-2-7b", 1024, 32)
	w.FP32 = true
	entries, _ := Menu(Needs{Workload: &w, Types: []int{0}, MinGPUs: 1, MaxGPUs: 4, Batch: 32, Features: []Feature{DDP, FSDP}}, inline("8xa100"))
	// The state alone is 100 GiB, so it has to be sharded.
	if len(entries) != 2 || slices.ContainsFunc(entries, func(e Entry) bool { return e.Shape.Recipe.ZeRO == 0 }) {
		t.Errorf("got %s", labels(entries))
	}
}

func TestUnlikeGPUsShareTheBatchBySpeed(t *testing.T) {
	c := inline("2xt4,2xa100")
	entries, _ := Menu(Needs{Types: []int{0, 1}, MinGPUs: 3, MaxGPUs: 4, Experience: knownToRun(DDP, Uneven)}, c)
	if labels(entries) != "4:ddp-uneven" || !(entries[0].Shares[1] > 2*entries[0].Shares[2]) || !strings.HasPrefix(entries[0].Shape.GPU, "A100") {
		t.Fatalf("got %+v", entries)
	}
}

func TestAPipelineIsCutInBlocks(t *testing.T) {
	w := workload("llama-3-8b", 2048, 64)
	entries, _ := Menu(Needs{Workload: &w, Types: []int{0}, MinGPUs: 8, MaxGPUs: 8, Batch: 64, Features: []Feature{PP}}, inline("8xa100"))
	stages, blocks := entries[0].Stages, 0
	for _, stage := range stages {
		blocks += stage
	}
	if len(stages) != entries[0].Shape.Recipe.PP || blocks != 32 || slices.Min(stages) < 1 || stages[len(stages)-1] >= slices.Max(stages) {
		t.Errorf("%s is cut %v, though its last stage has the head too", labels(entries), stages)
	}
}

func TestRunningOutOfMemoryLeadsToTheLeanestPlanInAFewRestarts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus := rapid.IntRange(1, 4).Draw(t, "gpus")
		needs := Needs{Types: []int{0}, MinGPUs: 1, MaxGPUs: gpus, Batch: rapid.IntRange(gpus, 4096).Draw(t, "batch"), Experience: knownToRun(everyFeature...)}
		if rapid.Bool().Draw(t, "modelled") {
			needs.Workload = new(workload("gpt2", 128, 1))
		}
		c, leanest := inline("4xa100"), Shape{"A100-SXM-80GB", gpus, Recipe{Offload: true, Recompute: true}}
		if gpus > 1 {
			leanest.Recipe.ZeRO = 3
		}
		for entries, _ := Menu(needs, c); len(entries) > 0; entries, _ = Menu(needs, c) {
			fastest := entries.Believed(nil).Options[0]
			entry := entries[slices.IndexFunc(entries, func(e Entry) bool { return e.Plan == fastest.Plan && e.Layout[0] == fastest.Layout[0] })]
			if slices.Contains(needs.TooBig, entry.Shape) || len(needs.TooBig) > 16 {
				t.Fatalf("it is offered %v after %v", entry.Shape, needs.TooBig)
			}
			needs.TooBig = append(needs.TooBig, entry.Shape)
		}
		last := needs.TooBig[len(needs.TooBig)-1]
		if settled := needs.settled(); last.stateShare() > leanest.stateShare() || settled.pass(last) > 1 || !last.Recipe.Recompute {
			t.Fatalf("it gave up after %v", needs.TooBig)
		}
	})
}

func TestAShapeThatHasTrainedOutlastsTheFailuresOfOthers(t *testing.T) {
	trained := Shape{"cpu", 2, Recipe{ZeRO: 3}}
	needs := Needs{Types: []int{0}, MinGPUs: 1, MaxGPUs: 2, Experience: knownToRun(everyFeature...)}
	needs.Speeds, needs.TooBig = []Measurement{{Shape: trained, Step: 1}}, []Shape{{"cpu", 1, Recipe{Offload: true, Recompute: true, MicroBatch: 1}}}
	if entries, _ := Menu(needs, inline("2xcpu")); len(entries) == 0 || entries[0].Shape != trained {
		t.Errorf("got %s", labels(entries))
	}
	needs.TooBig = append(needs.TooBig, trained)
	if entries, _ := Menu(needs, inline("2xcpu")); labels(entries) != "2:fsdp-offload-recompute-mb1" {
		t.Errorf("after its own failure, got %s", labels(entries))
	}
}

func TestAScriptWithoutThePackageGetsOnlySmallerPassesAfterRunningOutOfMemory(t *testing.T) {
	needs := Needs{Types: []int{0}, MinGPUs: 2, MaxGPUs: 2, Batch: 8}
	needs.TooBig = []Shape{{"cpu", 2, Recipe{}}}
	if entries, _ := Menu(needs, inline("2xcpu")); labels(entries) != "2:ddp-mb2" {
		t.Errorf("got %s", labels(entries))
	}
}

func TestEqualPassesAddUpToTheBatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		needs := Needs{Types: []int{0}, MinGPUs: 1, MaxGPUs: 4, Batch: rapid.IntRange(1, 200).Draw(t, "batch"), MicroBatch: rapid.IntRange(1, 50).Draw(t, "limit")}
		if rapid.Bool().Draw(t, "failed") {
			needs.TooBig = []Shape{{"cpu", 1, Recipe{}}}
		}
		entries, _ := Menu(needs, inline("4xcpu"))
		for _, e := range entries {
			if e.Pass > needs.MicroBatch || e.Batch%(e.Pass*e.Shape.GPUs) != 0 {
				t.Fatalf("%v has passes of %d", e.Shape, e.Pass)
			}
		}
	})
}

func TestAnOffloadThatTheHostCannotHoldIsNotTheClosestPlan(t *testing.T) {
	w, c := workload("llama-2-7b", 1024, 8), inline("1xa100")
	needs := Needs{Workload: &w, Types: []int{0}, MinGPUs: 1, MaxGPUs: 1, Batch: 8}
	if entries, _ := Menu(needs, c); len(entries) != 1 || !entries[0].Shape.Recipe.Offload {
		t.Fatalf("got %s", labels(entries))
	}
	c.Nodes[0].Memory = 16 * units.GiB
	if entries, closest := Menu(needs, c); len(entries) > 0 || closest.Memory <= c.Types[0].Memory {
		t.Errorf("got %s, and a shortfall at %v", labels(entries), closest)
	}
}

// What a script does in its loop can clash with sharding, and never with recomputation.
func TestARefusalIsBlamedOnShardingBeforeWhatIsAddedToIt(t *testing.T) {
	if blamed := (Recipe{ZeRO: 3, Offload: true, Recompute: true}).Features(); !slices.Equal(blamed, []Feature{FSDP, Offload, Recompute}) {
		t.Errorf("got %v", blamed)
	}
}

func TestMeasuredMemoryCorrectsWhatFits(t *testing.T) {
	w := workload("gpt2", 1024, 64)
	needs := Needs{Workload: &w, Types: []int{0}, MinGPUs: 1, MaxGPUs: 2, Batch: 64, Features: []Feature{DDP}}
	before, _ := Menu(needs, inline("2xa100"))
	needs.Speeds = []Measurement{{Shape: before[1].Shape, Step: 1, Peak: 72 * units.GiB}}
	if after, _ := Menu(needs, inline("2xa100")); after[0].Shape != before[1].Shape || after[1].Pass >= before[0].Pass {
		t.Errorf("the menu went from %s to %s", labels(before), labels(after))
	}
}

func TestLabelsNameRecipes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number, flag := rapid.IntRange(0, 64), rapid.Bool()
		r := Recipe{
			TP: number.Draw(t, "tp"), PP: number.Draw(t, "pp"), MicroBatch: number.Draw(t, "mb"), Growth: number.Draw(t, "growth"),
			ZeRO: rapid.SampledFrom([]int{0, 2, 3}).Draw(t, "zero"), Offload: flag.Draw(t, "offload"), Recompute: flag.Draw(t, "recompute"), Uneven: flag.Draw(t, "uneven"),
		}
		var read Recipe
		if err := read.UnmarshalText([]byte(r.String())); err != nil || read != r || read.UnmarshalText([]byte(r.String()+"-x")) == nil {
			t.Fatalf("%s was read as %s: %v", r, read, err)
		}
	})
}

func TestAJobWithNoModelGetsItsMenuFromTheRingModel(t *testing.T) {
	entries, _ := Menu(Needs{Types: []int{0}, MinGPUs: 1, MaxGPUs: 16}, inline("16xcpu"))
	truth := curve.Speed{10, 0.2, 0.5, 0.15}
	var measured []Measurement
	for _, gpus := range []int{1, 2, 4} {
		measured = append(measured, Measurement{Shape: Shape{GPU: "cpu", GPUs: gpus}, Step: truth.Step(gpus)})
	}
	menu := entries.Believed(measured)
	for _, size := range menu.Sizes {
		if math.Abs(float64(size.Step/truth.Step(size.GPUs))-1) > 1e-6 {
			t.Errorf("on %d it believes %v, but a step takes %v", size.GPUs, size.Step, truth.Step(size.GPUs))
		}
	}
	if best := menu.Options[0].Layout.GPUs(); best != 8 {
		t.Errorf("it takes %d workers to be fastest", best)
	}
}

func TestAFewStepsTeachTheMenuASlowNetwork(t *testing.T) {
	w, truth := workload("gpt2-xl", 1024, 256), (*cost.Profile)(nil).Clone()
	truth.Constants[cost.NetworkEfficiency] /= 5
	truth.Speeds["A100-SXM-80GB"] = 0.6
	needs := Needs{Workload: &w, Types: []int{0}, MinGPUs: 1, MaxGPUs: 64, Batch: 256, Features: []Feature{DDP}}
	entries, _ := Menu(needs, inline("64xa100"))
	on := func(gpus int) Entry {
		return entries[slices.IndexFunc(entries, func(e Entry) bool { return e.Shape.GPUs == gpus })]
	}
	var measured []Measurement
	for _, gpus := range []int{2, 8, 16, 32} {
		measured = append(measured, Measurement{Shape: on(gpus).Shape, Step: on(gpus).run.Predict(truth).Step})
	}
	for _, size := range entries.Believed(measured).Sizes {
		if got, want := size.Step, on(size.GPUs).run.Predict(truth).Step; math.Abs(float64(got/want)-1) > 0.1 {
			t.Errorf("on %d GPUs it believes %v, but a step takes %v", size.GPUs, got, want)
		}
	}
}

func TestAMenuHasTheFastestRungOfEachFamily(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		batch, gpus := rapid.IntRange(1, 96).Draw(t, "batch"), rapid.IntRange(1, 24).Draw(t, "gpus")
		w := workload(rapid.SampledFrom([]string{"gpt2-xl", "llama-3-8b", "mixtral-8x7b"}).Draw(t, "model"), 1024, batch)
		needs := Needs{Workload: &w, Types: []int{0, 1}, MinGPUs: gpus, MaxGPUs: gpus, Batch: batch, Features: everyFeature}
		m := &menuMaker{Needs: needs.settled(), cluster: inline("24xh100,24xl40s"), searchers: map[int]*searcher{}}
		for _, h := range m.gangs() {
			for _, family := range m.families(h) {
				var fastest Candidate
				for _, split := range family {
					for _, shape := range m.ladder(shapeOn(h, split)) {
						if c := m.estimate(h, shape); c.Fits() && hostHolds(c) {
							fastest.consider(c)
						}
					}
				}
				if e, _ := m.best(h, family); e.Step > fastest.Step*1.001 || fastest.found() != (e.Step > 0) {
					t.Fatalf("%v takes %v, and %v takes %v", e.Shape, e.Step, fastest.Plan, fastest.Step)
				}
			}
		}
	})
}
