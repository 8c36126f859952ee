package plan

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// liveJob is a job's file and experience in one.
type liveJob struct {
	Workload                            *cost.Workload
	MinGPUs, MaxGPUs, Batch, MicroBatch int
	Features                            []Feature
	Pinned                              string
	GrowBatch, Fork                     bool
	Graph                               *Graph
	Running                             []Shape
	Experience
}

func (j liveJob) search() Search {
	w := *cmp.Or(j.Workload, &cost.Workload{FP32: true})
	w.GlobalBatch = j.Batch
	return Search{Workload: w, Stack: &Motley, MinGPUs: j.MinGPUs, MaxGPUs: j.MaxGPUs, Script: &Script{
		Features: j.Features, Pinned: j.Pinned, MicroBatch: j.MicroBatch, GrowBatch: j.GrowBatch, Fork: j.Fork, Graph: j.Graph, Running: j.Running, Experience: j.Experience,
	}}
}

func menuOf(j liveJob, c *cluster.Cluster) ([]Entry, *Candidate) { return j.search().Menu(c) }

func labels(entries []Entry) string {
	var all []string
	for _, e := range entries {
		all = append(all, fmt.Sprint(e.Shape.GPUs, ":", e.Shape.Label))
	}
	return strings.Join(all, " ")
}

func knownToRun(features ...Feature) Experience {
	return Experience{Abilities: &Abilities{Features: features, TPDegrees: []int{2}, Blocks: 2, Batch: 8}}
}

func TestAJobIsOfferedOnlyWhatItsFileAndItsScriptAllow(t *testing.T) {
	refusing := knownToRun(Motley.Features...)
	refusing.Refused = []Feature{PP}
	for want, j := range map[string]liveJob{
		"1:ddp 2:ddp 3:ddp 4:ddp":           {},
		"1:ddp 2:ddp 4:ddp":                 {Batch: 8},
		"3:ddp":                             {Batch: 8, MinGPUs: 3, MaxGPUs: 3},
		"1:ddp 2:ddp 3:ddp":                 {Batch: 3, Experience: knownToRun(DDP, Uneven)},
		"2:ddp 4:ddp":                       {MinGPUs: 2, Features: Motley.Features, Experience: knownToRun(DDP)},
		"1:ddp 2:fsdp 3:fsdp 4:fsdp":        {Features: []Feature{FSDP}},
		"1:ddp 2:ddp-tp2 4:ddp-tp2":         {Features: []Feature{TP}, Experience: knownToRun(Motley.Features...)},
		"1:ddp 2:ddp-pp2-mb1 4:ddp-pp2-mb1": {Features: []Feature{PP}, Experience: knownToRun(Motley.Features...)},
		"2:ddp 2:ddp-tp2":                   {MinGPUs: 2, MaxGPUs: 2, Features: []Feature{DDP, TP, PP}, Experience: refusing},
		"2:ddp 4:ddp-grow2":                 {MinGPUs: 2, GrowBatch: true, Experience: knownToRun(Motley.Features...)},
		"3:ddp-tp3 1:ddp 2:ddp 4:ddp":       {Running: []Shape{{"cpu", 3, "ddp-tp3", false}}, Experience: knownToRun(DDP)},
	} {
		j.MinGPUs, j.MaxGPUs = max(1, j.MinGPUs), leastStated(4, j.MaxGPUs)
		if entries, _ := menuOf(j, inline("4xcpu")); labels(entries) != want {
			t.Errorf("got %s, want %s", labels(entries), want)
		}
	}
}

func TestMenuOffersOnlyWhatFits(t *testing.T) {
	w := workload("llama-2-7b", 1024, 32)
	w.FP32 = true
	entries, _ := menuOf(liveJob{Workload: &w, MinGPUs: 1, MaxGPUs: 4, Batch: 32, Features: []Feature{DDP, FSDP}}, inline("8xa100"))
	// The state alone is 100 GiB, so it has to be sharded.
	if len(entries) != 2 || slices.ContainsFunc(entries, func(e Entry) bool { return e.ZeRO == 0 }) {
		t.Errorf("got %s", labels(entries))
	}
}

func TestUnlikeGPUsShareTheBatchBySpeed(t *testing.T) {
	c := inline("2xt4,2xa100")
	entries, _ := menuOf(liveJob{MinGPUs: 3, MaxGPUs: 4, Experience: knownToRun(DDP, Uneven)}, c)
	if labels(entries) != "4:ddp-uneven" || !(entries[0].Shares[1] > 2*entries[0].Shares[2]) || !strings.HasPrefix(entries[0].Shape.GPU, "A100") {
		t.Fatalf("got %+v", entries)
	}
}

func TestAPipelineIsCutInBlocks(t *testing.T) {
	w := workload("llama-3-8b", 2048, 64)
	entries, _ := menuOf(liveJob{Workload: &w, MinGPUs: 8, MaxGPUs: 8, Batch: 64, Features: []Feature{PP}}, inline("8xa100"))
	stages, blocks := entries[0].Blocks, 0
	for _, stage := range stages {
		blocks += stage
	}
	if len(stages) != entries[0].PP || blocks != 32 || slices.Min(stages) < 1 || stages[len(stages)-1] >= slices.Max(stages) {
		t.Errorf("%s is cut %v, though its last stage has the head too", labels(entries), stages)
	}
}

func TestRunningOutOfMemoryLeadsToTheLeanestPlanInAFewRestarts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus := rapid.IntRange(1, 4).Draw(t, "gpus")
		j := liveJob{MinGPUs: 1, MaxGPUs: gpus, Batch: rapid.IntRange(gpus, 4096).Draw(t, "batch"), Experience: knownToRun(Motley.Features...)}
		if rapid.Bool().Draw(t, "modelled") {
			j.Workload = new(workload("gpt2", 128, 1))
		}
		c, leanest := inline("4xa100"), Shape{GPUs: gpus, Label: "fsdp-offload"}.Plan()
		for entries, _ := menuOf(j, c); len(entries) > 0; entries, _ = menuOf(j, c) {
			fastest := slices.MinFunc(entries, func(a, b Entry) int { return Faster(a.Candidate, b.Candidate) })
			if slices.Contains(j.TooBig, fastest.Shape) || len(j.TooBig) > 16 {
				t.Fatalf("it is offered %v after %v", fastest.Shape, j.TooBig)
			}
			j.TooBig = append(j.TooBig, fastest.Shape)
		}
		last := j.TooBig[len(j.TooBig)-1].Plan()
		if stateShare(last) > stateShare(leanest) || j.search().start(c).pass(last) > 1 || last.Recompute != cost.Full {
			t.Fatalf("it gave up after %v", j.TooBig)
		}
	})
}

func TestAShapeThatHasTrainedOutlastsTheFailuresOfOthers(t *testing.T) {
	trained := Shape{"cpu", 2, "fsdp", false}
	j := liveJob{MinGPUs: 1, MaxGPUs: 2, Experience: knownToRun(Motley.Features...)}
	j.Speeds, j.TooBig = []Measurement{{Shape: trained, Step: 1}}, []Shape{{"cpu", 1, "ddp-offload-recompute-mb1", false}}
	if entries, _ := menuOf(j, inline("2xcpu")); len(entries) == 0 || entries[0].Shape != trained {
		t.Errorf("got %s", labels(entries))
	}
	j.TooBig = append(j.TooBig, trained)
	if entries, _ := menuOf(j, inline("2xcpu")); labels(entries) != "2:fsdp-offload-recompute-mb1" {
		t.Errorf("after its own failure, got %s", labels(entries))
	}
}

func TestAScriptWithoutThePackageGetsOnlySmallerPassesAfterRunningOutOfMemory(t *testing.T) {
	j := liveJob{MinGPUs: 2, MaxGPUs: 2, Batch: 8}
	j.TooBig = []Shape{{"cpu", 2, "ddp", false}}
	if entries, _ := menuOf(j, inline("2xcpu")); labels(entries) != "2:ddp-mb2" {
		t.Errorf("got %s", labels(entries))
	}
}

func TestEqualPassesAddUpToTheBatch(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		j := liveJob{MinGPUs: 1, MaxGPUs: 4, Batch: rapid.IntRange(1, 200).Draw(t, "batch"), MicroBatch: rapid.IntRange(1, 50).Draw(t, "limit")}
		if rapid.Bool().Draw(t, "failed") {
			j.TooBig = []Shape{{"cpu", 1, "ddp", false}}
		}
		entries, _ := menuOf(j, inline("4xcpu"))
		for _, e := range entries {
			if e.Pass > j.MicroBatch || e.Batch%(e.Pass*e.Shape.GPUs) != 0 {
				t.Fatalf("%v has passes of %d", e.Shape, e.Pass)
			}
		}
	})
}

func TestAnOffloadThatTheHostCannotHoldIsNotTheClosestPlan(t *testing.T) {
	w, c := workload("llama-2-7b", 1024, 8), inline("1xa100")
	j := liveJob{Workload: &w, MinGPUs: 1, MaxGPUs: 1, Batch: 8}
	if entries, _ := menuOf(j, c); len(entries) == 0 || entries[0].OffloadCPUs == 0 {
		t.Fatalf("got %s", labels(entries))
	}
	c.Nodes[0].Memory = 16 * units.GiB
	if entries, closest := menuOf(j, c); len(entries) > 0 || closest.Memory <= c.Types[0].Memory {
		t.Errorf("got %s, and a shortfall at %v", labels(entries), closest)
	}
}

// What a script does in its loop can clash with sharding, and never with recomputation.
func TestARefusalIsBlamedOnShardingBeforeWhatIsAddedToIt(t *testing.T) {
	if blamed := FeaturesOf(Shape{Label: "fsdp-offload-recompute"}.Plan()); !slices.Equal(blamed, []Feature{FSDP, Offload, Recompute}) {
		t.Errorf("got %v", blamed)
	}
}

func TestMeasuredMemoryCorrectsWhatFits(t *testing.T) {
	w := workload("gpt2", 1024, 32)
	j := liveJob{Workload: &w, MinGPUs: 1, MaxGPUs: 2, Batch: 32, Features: []Feature{DDP}}
	before, _ := menuOf(j, inline("2xa100"))
	j.Speeds = []Measurement{{Shape: before[1].Shape, Step: 1, Peak: 72 * units.GiB}}
	if after, _ := menuOf(j, inline("2xa100")); after[0].Shape != before[1].Shape || after[1].Pass >= before[0].Pass {
		t.Errorf("the menu went from %s to %s", labels(before), labels(after))
	}
}

func layoutsOf(entries []Entry) (layouts []string) {
	for _, e := range entries {
		layouts = append(layouts, e.Hardware.Layout().String())
	}
	return slices.Compact(layouts)
}

func TestAGangMayLieUnevenlyOrSpreadOverNodes(t *testing.T) {
	c := inline("4xa100")
	c.Add("second", c.Types[0], 4, cluster.DefaultNetwork)
	for gpus, want := range map[int]string{4: "[4 2+2]", 5: "[3+2 4+1]", 7: "[4+3]", 8: "[4+4]"} {
		for _, w := range []*cost.Workload{nil, new(workload("gpt2", 128, 0))} {
			entries, _ := menuOf(liveJob{Workload: w, MinGPUs: gpus, MaxGPUs: gpus}, c)
			if got := fmt.Sprint(layoutsOf(entries)); got != want {
				t.Errorf("%d GPUs lie as %s, not %s", gpus, got, want)
			}
		}
	}
}

func TestNoGangJoinsTwoVendors(t *testing.T) {
	c, w := inline("2xh100,2xmi300x,2xa100,2xmi250x"), workload("gpt2-xl", 1024, 64)
	var gangs []cost.Hardware
	entries, _ := menuOf(liveJob{Workload: &w, Batch: 64, Experience: knownToRun(Motley.Features...)}, c)
	for _, e := range entries {
		gangs = append(gangs, e.Hardware)
	}
	for _, found := range append(Search{Workload: w}.Scaling(c).Plans, Search{Workload: w}.Splits(c, 6).Plans...) {
		gangs = append(gangs, found.Hardware)
	}
	mixed := map[string]bool{}
	for _, h := range gangs {
		vendor := h.Nodes[0].GPU.Vendor()
		mixed[vendor] = mixed[vendor] || h.Mixed()
		if slices.ContainsFunc(h.Nodes, func(n cost.Nodes) bool { return n.GPU.Vendor() != vendor }) {
			t.Errorf("%s is offered", h)
		}
	}
	if len(mixed) != 2 || slices.Contains(slices.Collect(maps.Values(mixed)), false) {
		t.Errorf("each vendor's types should still mix: %v", mixed)
	}
}

func TestBF16IsOfferedOnlyWhereItRuns(t *testing.T) {
	for fp16, want := range map[bool]string{false: "[A100-SXM-80GB]", true: "[A100-SXM-80GB T4 V100-SXM2-32GB]"} {
		entries, _ := menuOf(liveJob{Workload: &cost.Workload{FP16: fp16}, Experience: knownToRun(Motley.Features...)}, inline("2xv100,2xa100,2xt4"))
		var types []string
		for _, e := range entries {
			types = append(types, e.Hardware.Types()...)
		}
		slices.Sort(types)
		if got := fmt.Sprint(slices.Compact(types)); got != want {
			t.Errorf("with fp16 %v, it is offered %s", fp16, got)
		}
	}
}

func TestEveryPlanThatIsSaidToRunCanBePinned(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, c := drawWorkload(t), drawCluster(t)
		w.FP16 = true
		own := Search{Workload: w, Stack: &Motley}
		found := own.Scaling(c).Plans
		for _, other := range (Search{Workload: w}).Scaling(c).Plans {
			if runs, ok := own.Runs(c, other); ok {
				found = append(found, runs)
			}
		}
		if len(found) == 0 {
			return
		}
		want := rapid.SampledFrom(found).Draw(t, "plan")
		j := liveJob{Workload: &w, Batch: w.GlobalBatch, MinGPUs: want.GPUs(), MaxGPUs: want.GPUs(), Pinned: want.String()}
		if rapid.Bool().Draw(t, "has started") {
			j.Abilities = &Abilities{
				Features: Motley.Features, TPDegrees: []int{want.TP}, CPDegrees: []int{want.TP * want.CP},
				Experts: w.Model.Shape.Experts.Count, Blocks: w.Model.Blocks(),
			}
		}
		entries, _ := menuOf(j, c)
		if !slices.ContainsFunc(entries, func(e Entry) bool { return e.Shape.Label == j.Pinned && e.Step == want.Step }) {
			t.Fatalf("%s on %s takes %s, and pinned it gets %s on %s", j.Pinned, want.Hardware, want.Step, labels(entries), layoutsOf(entries))
		}
	})
}

func TestAMenuHasTheFastestPlanThatMotleyRuns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		batch, gpus := rapid.IntRange(1, 48).Draw(t, "batch"), rapid.IntRange(1, 16).Draw(t, "gpus")
		w := workload(rapid.SampledFrom([]string{"gpt2-xl", "llama-3-8b", "mixtral-8x7b"}).Draw(t, "model"), 1024, batch)
		s := Search{Workload: w, Stack: &Motley, MinGPUs: gpus, MaxGPUs: gpus}.start(inline("16xh100,16xl40s"))
		for _, h := range s.gangs() {
			var got, want Candidate
			for _, split := range s.splits(h) {
				for _, size := range s.passSizes(split) {
					p := s.withPasses(split, size)
					for _, p.Recompute = range []cost.Recompute{cost.KeepAll, cost.Full} {
						s.tryPlan(h, p, &want)
					}
				}
			}
			for _, e := range s.forGang(h, func(cost.Plan) bool { return true }) {
				got.consider(e.Candidate)
			}
			if want.viable() && (!got.viable() || got.Step > 1.02*want.Step) {
				t.Fatalf("on %s, %v takes %v, and %v takes %v", h, got.Plan, got.Step, want.Plan, want.Step)
			}
		}
	})
}
