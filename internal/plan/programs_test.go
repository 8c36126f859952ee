package plan

import (
	"math"
	"slices"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/shard"
	"github.com/motley-scheduler/motley/internal/units"
)

// wideLayer has 64 MiB of weights and a batch of 8, so splitting its columns beats summing its gradient.
func wideLayer(t *testing.T) *Graph {
	t.Helper()
	g, err := shard.ReadGraph(input.NewFile("wide.json", `{"format":"motley-graph","version":1,"batch":8,"loss":"loss",
		"inputs":[{"name":"x","shape":[8,4096]}], "parameters":[{"name":"w","shape":[4096,4096],"grad":true}], "operators":[
		{"op":"linear","in":["x","w"],"out":[{"name":"y","shape":[8,4096],"grad":true}],"letters":"az,yz->ay","flops":268435456,"affine":true},
		{"op":"sum","in":["y"],"out":[{"name":"loss","shape":[],"grad":true}],"letters":"ab->","linear":[[0]]}]}`))
	if err != nil {
		t.Fatal(err)
	}
	return &Graph{Graph: g, Key: "wide"}
}

func onlyPrograms(entries []Entry) []Entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e Entry) bool { return e.Synthesised == nil })
}

func TestProgramsAreOfferedWhereTheJobCanRunThem(t *testing.T) {
	const usual = "2:program 4:program 6:program"
	on := func(gpus int) Shape { return Shape{"T4", gpus, "program", false} }
	for name, c := range map[string]struct {
		change func(*liveJob)
		want   string
	}{
		"powers of two and the largest": {func(*liveJob) {}, usual},
		"a script that can":             {func(n *liveJob) { n.Experience = knownToRun(DDP, Program) }, usual},
		"a limit of a whole batch":      {func(n *liveJob) { n.MicroBatch = 8 }, usual},
		"a size that is running":        {func(n *liveJob) { n.Running = []Shape{on(3)} }, "2:program 3:program 4:program 6:program"},
		"out of memory":                 {func(n *liveJob) { n.TooBig = []Shape{on(4)} }, "6:program"},
		"DDP out of memory":             {func(n *liveJob) { n.TooBig = []Shape{{"T4", 6, "fsdp", false}} }, usual},
		"no graph":                      {func(n *liveJob) { n.Graph = nil }, ""},
		"a script that cannot":          {func(n *liveJob) { n.Experience = knownToRun(DDP) }, ""},
		"refused":                       {func(n *liveJob) { n.Refused = []Feature{Program} }, ""},
		"not among its plans":           {func(n *liveJob) { n.Features = []Feature{DDP} }, ""},
		"another batch":                 {func(n *liveJob) { n.Batch = 16 }, ""},
		"smaller passes":                {func(n *liveJob) { n.MicroBatch = 4 }, ""},
		"a growing batch":               {func(n *liveJob) { n.GrowBatch = true }, ""},
	} {
		j := liveJob{Graph: wideLayer(t), MinGPUs: 1, MaxGPUs: 6}
		c.change(&j)
		if entries, _ := menuOf(j, inline("8xt4")); labels(onlyPrograms(entries)) != c.want {
			t.Errorf("%s: got %s, want the programs %s", name, labels(entries), c.want)
		}
	}
}

func TestOnlyProgramsThatFitAreOffered(t *testing.T) {
	c := inline("8xt4")
	c.Types[0].Memory = units.GiB / 10
	entries, _ := menuOf(liveJob{Graph: wideLayer(t), MinGPUs: 1, MaxGPUs: 8}, c)
	if got := labels(onlyPrograms(entries)); got != "4:program 8:program" {
		t.Errorf("with 256 MiB of state, and a tenth of a GiB on each GPU, got %s", got)
	}
}

func TestAProgramIsPricedBesideDataParallelismOnTheSameGang(t *testing.T) {
	for _, cluster := range []string{"2xt4", "1xt4,1xa100"} {
		for _, w := range []*cost.Workload{nil, {Model: workload("gpt2", 0, 0).Model, SeqLen: 1024, FP16: true}} {
			j := liveJob{Workload: w, Graph: wideLayer(t), MinGPUs: 2, MaxGPUs: 2, Features: []Feature{DDP, Program}, Experience: knownToRun(Motley.Features...)}
			entries, _ := menuOf(j, inline(cluster))
			if len(entries) != 2 || entries[1].Synthesised == nil {
				t.Fatalf("on %s, got %s", cluster, labels(entries))
			}
			program := entries[1].Synthesised
			if got, want := entries[1].Step/entries[0].Step, 1.05*program.Step/program.Proportional.Step; !(math.Abs(float64(got/want)-1) < 1e-6) {
				t.Errorf("%s on %s: the program takes %.3f of the time, not %.3f", labels(entries), cluster, float64(got), float64(want))
			}
		}
	}
}
