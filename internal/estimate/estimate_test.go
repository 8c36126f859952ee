package estimate

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/estimate/curve"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func specOf(fields string) *job.Spec {
	builtin := func(name string) (model.Model, error) {
		m, _ := model.Builtin(name)
		return m, nil
	}
	return must(job.ReadSpec(input.NewFile("job.yaml", "{command: x, "+fields+"}"), func(string) string { return "/" }, builtin, nil))
}

func menuOf(gpus, fields string) (*Menu, error) {
	return New(must(cluster.ReadInline(gpus)), nil).Menu(specOf(fields), plan.Experience{})
}

func TestAJobWithNoModelGetsItsSpeedsFromTheRingModel(t *testing.T) {
	truth := curve.Speed{10, 0.2, 0.5, 0.15}
	var measured []plan.Measurement
	for _, gpus := range []int{1, 2, 4} {
		measured = append(measured, plan.Measurement{Shape: plan.Shape{GPU: "cpu", GPUs: gpus, Label: "ddp"}, Step: truth.Step(gpus)})
	}
	menu := must(menuOf("16xcpu", "gpus: 1-16")).Fit(measured)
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
	truth := (*cost.Profile)(nil).Clone()
	truth.Constants[cost.NetworkEfficiency] /= 5
	truth.Speeds["A100-SXM-80GB"] = 0.6
	menu := must(menuOf("64xa100", "model: gpt2-xl, seq_len: 1024, batch: 256, precision: bf16, gpus: 1-64, plans: ddp"))
	on := func(gpus int) plan.Measurement {
		e := menu.Entries[slices.IndexFunc(menu.Entries, func(e plan.Entry) bool { return e.Shape.GPUs == gpus })]
		return plan.Measurement{Shape: e.Shape, Step: cost.NewPredictor(*e.Workload, truth).Predict(e.Hardware, e.Plan).Step}
	}
	for _, size := range menu.Fit([]plan.Measurement{on(2), on(8), on(16), on(32)}).Sizes {
		if want := on(size.GPUs).Step; math.Abs(float64(size.Step/want)-1) > 0.1 {
			t.Errorf("on %d GPUs it believes %v, but a step takes %v", size.GPUs, size.Step, want)
		}
	}
}

func TestABatchMayBeSmallerThanAGangThatSplitsTheModel(t *testing.T) {
	if menu := must(menuOf("4xa40", "gpus: 4, batch: 1, plans: all, model: gpt2")); menu.Entries[0].DP != 1 {
		t.Errorf("got %v", menu.Options)
	}
}

func TestWorkersThatBuildTheModelOnTheirHostMustAllFitThere(t *testing.T) {
	c := must(cluster.ReadInline("8xa100"))
	c.Nodes[0].Memory = 100 * units.GiB
	known := plan.Experience{Abilities: &plan.Abilities{Features: []plan.Feature{plan.DDP}, HostBytes: 30 * units.GiB}}
	if sizes := must(New(c, nil).Menu(specOf("gpus: 1-8"), known)).Sizes; len(sizes) != 3 {
		t.Errorf("it is offered %+v", sizes)
	}
	if _, err := New(c, nil).Menu(specOf("gpus: 4-8"), known); err == nil || !strings.Contains(err.Error(), "build the model on the meta device") {
		t.Errorf("got %v", err)
	}
}

func TestAJobThatCouldNeverRunIsRefusedAtItsLine(t *testing.T) {
	for _, c := range []struct{ gpus, first, rest, want string }{
		{"4xa40,2xt4", "gpus: 6", "", "the job needs 6 GPUs of one type, which cannot be placed on 4 × A40, 2 × T4; ask for 4"},
		{"2xh100,2xmi300x", "gpus: 4", "", "the job needs 4 GPUs of one type"},
		{"4xv100,2xa100", "gpus: 4", "precision: bf16", "the job needs 4 GPUs of one type with bf16"},
		{"2xv100", "precision: bf16", "", "the job may use only 2 × V100-SXM2-32GB, which lacks bf16"},
		{"4xa40", "batch: 3", "gpus: 4", "a batch of 3 cannot be shared by 4 workers"},
		{"4xa40", "gpu_types: [a40, a1000]", "", `unknown GPU "a1000"; did you mean "a100"?`},
		{"4xa40", "gpu_types: h100", "", "none of these types is here"},
		{"4xa40", "model: llama-3-70b", "", "llama-3-70b is predicted to need"},
		{"4xa40", "plans: tp", "gpus: 2, batch: 4, model: gpt2-xl", "none of the plans"},
		{"4xa100", "plan: ddp", "model: llama-2-7b, gpus: 4, batch: 8", "llama-2-7b is predicted to need"},
		{"4xa100", "plan: ddp-tp4", "model: gpt2, gpus: 2, batch: 8", "ddp-tp4 needs a multiple of 4 GPUs"},
		{"8xa100", "plan: ddp-tp8", "model: gpt2, gpus: 8, batch: 8", "ddp-tp8 needs heads and widths that 8 divides"},
		{"16xa100", "plan: ddp-pp16", "model: gpt2, gpus: 16, batch: 8", "ddp-pp16 has more stages than the 12 blocks"},
		{"8xa100", "plan: ddp-cp8", "model: gpt2, gpus: 8, batch: 8", "ddp-cp8 needs a number of heads that 8 divides"},
		{"4xa100", "plan: ddp-ep2", "model: gpt2, gpus: 4, batch: 8", "ddp-ep2 needs a number of experts that 2 divides"},
		{"4xa100", "plan: ddp-pp4-chunks4", "model: gpt2, gpus: 4, batch: 8", "ddp-pp4-chunks4 has more chunks in all than the 12 blocks"},
		{"4xa100", "plan: zero1-tp4", "model: gpt2, gpus: 4, batch: 8", "zero1-tp4 shards over replicas"},
		{"4xa100", "plan: ddp-uneven", "model: gpt2, gpus: 4, batch: 8", "ddp-uneven needs GPUs of several types"},
	} {
		_, err := menuOf(c.gpus, "\n"+c.first+",\n"+c.rest)
		if err == nil || !strings.HasPrefix(err.Error(), "job.yaml:2: "+c.want) {
			t.Errorf("%s on %s: %v", c.first, c.gpus, err)
		}
	}
}

func TestAllowingMorePlansNeverGivesASlowerStart(t *testing.T) {
	for gpus := 1; gpus <= 8; gpus++ {
		job := fmt.Sprintf("model: qwen2.5-0.5b, seq_len: 1024, batch: 256, precision: bf16, gpus: %d", gpus)
		usual, all := must(menuOf("8xa100", job)).Options[0], must(menuOf("8xa100", job+", plans: all")).Options[0]
		if all.Step > usual.Step {
			t.Errorf("on %d GPUs, it starts as %s, where by default it starts as %s", gpus, all.Plan, usual.Plan)
		}
	}
}

func TestABF16JobThatHasTrainedOnAT4IsNotStrandedThere(t *testing.T) {
	trained := plan.Experience{Speeds: []plan.Measurement{{Shape: plan.Shape{GPU: "T4", GPUs: 1, Label: "ddp"}, Step: 1}}}
	if _, err := New(must(cluster.ReadInline("2xt4")), nil).Menu(specOf("precision: bf16"), trained); err != nil {
		t.Error(err)
	}
}

func TestAGangOfOneTypeIsNotFilledUpFromAnotherVendor(t *testing.T) {
	c := must(cluster.ReadInline("16xa100,16xmi300x,16xh100"))
	menu := must(New(c, nil).Menu(specOf("gpus: 16"), plan.Experience{}))
	for node, want := range map[int]bool{2: false, 4: true} {
		gang := sched.Allocation{Plan: "ddp", Shares: []sched.Share{{Node: 0, GPUs: 8}, {Node: node, GPUs: 8}}}
		if allowed := menu.Find(c, gang) != nil; allowed != want {
			t.Errorf("A100s beside %s are allowed: %v", c.Types[c.Nodes[node].Type].Name, allowed)
		}
	}
}

func BenchmarkMenu(b *testing.B) {
	e := New(must(cluster.ReadInline("64xh100,64xa100,64xl40s")), nil)
	for _, name := range []string{"gpt2-xl", "llama-3-8b", "llama-3-70b", "mixtral-8x7b"} {
		fields := "model: " + name + ", seq_len: 1024, batch: 256, precision: bf16, gpus: 1-64"
		usual, all := specOf(fields), specOf(fields+", plans: all")
		menu := must(e.Menu(usual, plan.Experience{}))
		first, other := menu.Entries[0], menu.Entries[3]
		for part, run := range map[string]func(){
			"default":   func() { must(e.predict(usual, plan.Experience{}, nil)) },
			"plans-all": func() { must(e.predict(all, plan.Experience{}, nil)) },
			"cached":    func() { must(e.Menu(all, plan.Experience{})) },
			"refit": func() {
				menu.Fit([]plan.Measurement{{Shape: first.Shape, Step: 2 * first.Step}, {Shape: other.Shape, Step: 3 * other.Step}})
			},
		} {
			b.Run(name+"/"+part, func(b *testing.B) {
				for b.Loop() {
					run()
				}
			})
		}
	}
}
