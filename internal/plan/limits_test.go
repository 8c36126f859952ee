package plan

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

func keepingPasses(replicas ...int) Experience {
	known := knownToRun(Motley.Features...)
	a := known.Abilities
	a.KeepsPasses, a.MicroBatch, a.Replicas, a.ReplicasCause = WholeLoss, 4, replicas, WholeLoss
	return known
}

func TestAJobIsOfferedNothingThatChangesWhatItLearns(t *testing.T) {
	cramped, listed := keepingPasses(1, 2), knownToRun(DDP)
	cramped.TooBig = []Shape{{"cpu", 2, "ddp", false}}
	listed.Abilities.Replicas = []int{1, 3}
	for want, j := range map[string]liveJob{
		"1:ddp 2:ddp":                               {Experience: keepingPasses(1, 2)},
		"1:ddp 3:ddp":                               {Experience: listed},
		"1:ddp 2:ddp-pp2":                           {Features: []Feature{DDP, PP}, Experience: keepingPasses(1)},
		"1:ddp-recompute 2:ddp-recompute 2:fsdp":    {Experience: cramped},
		"1:ddp 2:ddp-grow2 3:ddp-grow3 4:ddp-grow4": {GrowBatch: true, Experience: keepingPasses(1)},
	} {
		j.MinGPUs, j.MaxGPUs = 1, 4
		if entries, _ := menuOf(j, inline("4xcpu")); labels(entries) != want {
			t.Errorf("got %s, want %s", labels(entries), want)
		}
	}
}

func TestALimitOutlastsAHelloThatLeavesItOut(t *testing.T) {
	learned := keepingPasses(1, 2).Abilities
	learned.Features, learned.Obstacles = []Feature{DDP, FSDP}, map[Feature]string{PP: "its loss is whole"}
	if got := knownToRun(Motley.Features...).Abilities.After(learned); !reflect.DeepEqual(got, learned) {
		t.Errorf("got %+v", got)
	}
	if got := keepingPasses(1).Abilities.After(learned); len(got.Replicas) != 1 || !got.Has(PP) {
		t.Errorf("a hello that states its limits gives %+v", got)
	}
}

func TestLimitsAreThoseThatBindTheJob(t *testing.T) {
	hindered := knownToRun(DDP)
	hindered.Abilities.Obstacles = map[Feature]string{FSDP: "it is tied", TP: "it is tied", PP: "it has one block", Fork: "it has no schedule"}
	for want, j := range map[string]liveJob{
		"[{loss true 4 [1 2] true [] }]": {MaxGPUs: 4, Experience: keepingPasses(1, 2, 8)},
		"[{loss true 4 [] false [] }]":   {MaxGPUs: 2, Experience: keepingPasses(1, 2)},
		"[{loss true 4 [1] false [] }]":  {MaxGPUs: 2, Features: []Feature{DDP, TP}, Experience: keepingPasses(1)},
		"[]":                             {MaxGPUs: 4, Experience: hindered},
		"[{script false 0 [] false [fsdp tp] it is tied}]":      {MaxGPUs: 4, Features: []Feature{DDP, FSDP, TP}, Experience: hindered},
		"[{script false 0 [] false [fork] it has no schedule}]": {MaxGPUs: 1, Features: []Feature{DDP, TP}, Fork: true, Experience: hindered},
	} {
		j.MinGPUs = 1
		if got := fmt.Sprint(j.search().Limits()); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestAScriptsOwnWordsAreShortAndPlain(t *testing.T) {
	a := Abilities{
		KeepsPasses: "<b>", Replicas: []int{4, 0, 2, 4, -1},
		Obstacles: map[Feature]string{TP: "one\n\x1b[2J\u202etwo", PP: strings.Repeat("é", 9000), "\x1b": "unknown"},
	}
	a.Sanitise()
	if a.KeepsPasses != OtherCause || fmt.Sprint(a.Replicas) != "[2 4]" || len(a.Obstacles) != 2 || a.Obstacles[TP] != "one [2J two" || utf8.RuneCountInString(a.Obstacles[PP]) != 401 {
		t.Errorf("got %+v", a)
	}
}

func TestSavingsAreCountedOnOnlyWhereTheScriptIsKnownOrHasToMakeThem(t *testing.T) {
	saves := func(e Entry) bool { return len(FeaturesOf(e.Plan)) > 0 }
	for name, c := range map[string]struct {
		model string
		j     liveJob
		want  bool
	}{
		"a script that is not known":   {"gpt2-xl", liveJob{}, false},
		"one that uses the package":    {"gpt2-xl", liveJob{Experience: knownToRun(Motley.Features...)}, true},
		"one whose file lists plans":   {"gpt2-xl", liveJob{Features: []Feature{DDP, FSDP}}, true},
		"a model that needs them":      {"llama-2-7b", liveJob{}, true},
		"one that proved to make none": {"llama-2-7b", liveJob{Experience: Experience{TooBig: []Shape{{"A100-SXM-80GB", 1, "ddp-offload8", false}}}}, false},
	} {
		j := c.j
		j.Workload, j.MinGPUs, j.MaxGPUs, j.Batch = new(workload(c.model, 1024, 8)), 1, 4, 8
		if entries, _ := menuOf(j, inline("4xa100")); slices.ContainsFunc(entries, saves) != c.want {
			t.Errorf("%s gets %s", name, labels(entries))
		}
	}
}
