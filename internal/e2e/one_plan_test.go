package e2e

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/estimate"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// planned is a row of motley plan.
type planned struct {
	Plan string
	GPU  string `json:"gpu_type"`
	GPUs int
	Step float64 `json:"step_s"`
	Runs bool
}

func motleyOutput(t *testing.T, dir string, args ...string) []byte {
	cmd := exec.Command(must(os.Executable()), args...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("motley %v: %v\n%s", args, err, &stderr)
	}
	return out
}

func plansOf(t *testing.T, dir string, args ...string) []planned {
	var printed struct{ Plans []planned }
	must(0, json.Unmarshal(motleyOutput(t, dir, append([]string{"plan", "--json"}, args...)...), &printed))
	return printed.Plans
}

// typesIn leaves out their order, since motley plan lists a pipeline's by stage.
func typesIn(gang string) []string { return slices.Sorted(strings.SplitSeq(gang, " + ")) }

// standInGPUs gives the server a node of each of these types, whose GPUs exist only in a stand-in for nvidia-smi.
// They are numbered in the order of their names. It returns the cluster's file.
func (s service) standInGPUs(gpus map[string]int) string {
	nodes, cards, index := "node,gpu_type,gpus,cpus,host_memory_gib\n", "#!/bin/sh\n", 0
	for _, name := range slices.Sorted(maps.Keys(gpus)) {
		nodes += fmt.Sprintf("%s,%[1]s,%d,64,1024\n", name, gpus[name])
		for range gpus[name] {
			cards += fmt.Sprintf("echo '%d, GPU-%[1]d, %s, 81920, Disabled'\n", index, name)
			index++
		}
	}
	clusterFile := write(s.Dir, "cluster.csv", nodes)
	must(0, os.Chmod(write(s.Dir, "nvidia-smi", cards), 0o700))
	s.Args, s.Env = []string{"--cluster", clusterFile}, append(s.Env, "PATH="+s.Dir+":"+os.Getenv("PATH"))
	return clusterFile
}

// The job only says that it could train.
func TestPlanTheSimulatorAndAServerAgree(t *testing.T) {
	const steps = 1e6
	hello := `{"version":1,"event":"hello","abilities":{"plans":%s,"tp_degrees":[2,4,8],"cp_degrees":[2,4,8],"blocks":%d}}`
	for _, c := range []struct {
		model                 string
		blocks, seqLen, batch int
		gpus                  map[string]int
		mixedPipeline         bool
	}{
		{"llama-2-13b", 40, 2048, 256, map[string]int{"H100-SXM-80GB": 4}, false},
		{"llama-3-8b", 32, 4096, 100, map[string]int{"A100-SXM-80GB": 7}, false},
		{"gpt2-xl", 48, 1024, 256, map[string]int{"H100-SXM-80GB": 2, "A100-SXM-80GB": 2, "V100-SXM2-32GB": 4}, false},
		{"llama-2-7b", 32, 4096, 128, map[string]int{"H100-SXM-80GB": 1, "A100-SXM-80GB": 2}, true},
	} {
		t.Run(c.model, func(t *testing.T) {
			t.Parallel()
			s := newService(t)
			clusterFile := s.standInGPUs(c.gpus)
			want := plansOf(t, s.Dir, c.model, "--framework", "motley", "--cluster", clusterFile, "--seq-len", fmt.Sprint(c.seqLen), "--global-batch", fmt.Sprint(c.batch))[0]
			if c.mixedPipeline && (!strings.Contains(want.Plan, "-pp") || len(typesIn(want.GPU)) == 1) {
				t.Fatalf("the best plan is %+v", want)
			}
			requireSame := func(where, label string, step float64) {
				if label != want.Plan || math.Abs(step/want.Step-1) > 1e-6 {
					t.Errorf("plan says %+v, and %s %s at %v s", want, where, label, step)
				}
			}

			write(s.Dir, "jobs.csv", fmt.Sprintf("job,submit_s,model,seq_len,global_batch,steps,gpus,precision\na,0,%s,%d,%d,%v,2,bf16\n", c.model, c.seqLen, c.batch, steps))
			motleyOutput(t, s.Dir, "simulate", ".", "--schedule", "schedule.csv")
			stint := must(csv.NewReader(strings.NewReader(read(s.Dir, "schedule.csv"))).ReadAll())[1]
			requireSame("the simulator", stint[3], must(strconv.ParseFloat(stint[2], 64))/steps)

			write(s.Dir, "hello", fmt.Sprintf(hello+"\n", must(json.Marshal(plan.Motley.Features)), c.blocks))
			id := s.start().submit(fmt.Sprintf(`{command: '[ $RANK != 0 ] || cat hello >> $MOTLEY_REPORTS; exec sleep 600', grace: 1s,
				model: %s, seq_len: %d, batch: %d, steps: %d, precision: bf16, gpus: 1-8, plans: all}`, c.model, c.seqLen, c.batch, int(steps)))
			var live api.Option
			// Unequal shares come only after its hello.
			eventually(t, fmt.Sprintf("the job runs as %+v", want), func() bool {
				why := must(call[api.Why](s, fmt.Sprintf("GET /jobs/%d/why", id), nil))
				if i := slices.IndexFunc(why.Options, func(o api.Option) bool { return o.Verdict == "chosen" }); i >= 0 && len(why.Job.Holds) > 0 {
					live = why.Options[i]
				}
				return live.GPUs == want.GPUs && slices.Equal(typesIn(live.GPU), typesIn(want.GPU)) && live.Plan == want.Plan
			})
			requireSame("the server", live.Plan, live.StepTime)
		})
	}
}

// The job's model only informs the planner, and its workers train a smaller one of as many blocks on processors.
func TestAServerRunsAPipelineOverUnlikeGPUs(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.standInGPUs(map[string]int{"A100-SXM-80GB": 1, "H100-SXM-80GB": 1})
	touch(s.Dir, "hurry")
	const options = `{"declare_blocks": true, "max_grad_norm": 1, "steps": 3}`
	id := s.start().submit(fmt.Sprintf(`{command: 'MOTLEY_PLAN=$(echo "$MOTLEY_PLAN" | sed s/cuda/cpu/) "%s" "%s" weights.pt',
		env: {BLOCKS: 12, OPTIONS: '%s'}, model: gpt2, batch: 7, gpus: 2, plans: pp}`, reference.Python(t), script("train.py"), options))
	alone := exec.CommandContext(t.Context(), reference.Python(t), script("train.py"), "alone.pt")
	alone.Dir, alone.Env = s.Dir, append(os.Environ(), "BLOCKS=12", "OPTIONS="+options)
	if out, err := alone.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	eventually(t, "it ends", func() bool { return !must(call[api.Job](s, fmt.Sprint("GET /jobs/", id), nil)).Ended.IsZero() })
	requireSameWeights(t, filepath.Join(s.Dir, "weights.pt"), filepath.Join(s.Dir, "alone.pt"))

	var variables map[string]string
	var given struct{ Stages []int }
	must(0, json.Unmarshal([]byte(read(s.Dir, "environment-1-0")), &variables))
	must(0, json.Unmarshal([]byte(variables["MOTLEY_PLAN"]), &given))
	byRank := strings.Split(variables["CUDA_VISIBLE_DEVICES"], ",")
	onH100 := slices.IndexFunc(byRank, func(card string) bool { return strings.HasSuffix(card, "1") })
	if len(given.Stages) != 2 || onH100 < 0 || given.Stages[onH100] <= given.Stages[1-onH100] {
		t.Errorf("stages of %v blocks ran on %v, where the H100 is the second card", given.Stages, byRank)
	}
}

// kindsThatRun has the plans that are marked as running. Memory is not short here, so it adds each level of recomputation, and interleaving.
func kindsThatRun(t *testing.T, dir string) (kinds []plan.Shape) {
	for _, gpus := range []string{"1xa100", "2xa100", "1xa100,1xh100", "4xa100"} {
		size := fmt.Sprint(must(cluster.ReadInline(gpus)).GPUs())
		for _, framework := range []string{"", "motley"} {
			// Only long sequences are split.
			for _, p := range plansOf(t, dir, "./llama", "--cluster", gpus, "--gpus", size, "--framework", framework, "--precision", "fp32", "--global-batch", "8", "--seq-len", "4096", "--top", "999") {
				kind := plan.Shape{GPUs: p.GPUs, Label: p.Plan}.Plan()
				for kind.Recompute = cost.KeepAll; p.Runs && kind.Recompute <= cost.Full; kind.Recompute++ {
					for kind.Chunks = 1; kind.Chunks == 1 || kind.Chunks == 2 && kind.PP == 2; kind.Chunks++ {
						kinds = append(kinds, plan.Shape{GPUs: p.GPUs, Label: kind.String()})
					}
					kind.MicroBatch, kind.OwnPasses = 1, false
				}
			}
		}
	}
	return kinds
}

// everyPair chooses a few of the plans, in which every two features or levels meet that do in any.
func everyPair(kinds []plan.Shape) (chosen []plan.Shape) {
	met := map[[2]string]bool{}
	newPairs := func(kind plan.Shape) (pairs [][2]string) {
		p := kind.Plan()
		words := []string{fmt.Sprint("level ", p.ZeRO), p.Recompute.String()}
		for _, f := range plan.FeaturesOf(p) {
			words = append(words, string(f))
		}
		for i, a := range words {
			for _, b := range words[:i] {
				if pair := [2]string{a, b}; !met[pair] {
					pairs = append(pairs, pair)
				}
			}
		}
		return pairs
	}
	for {
		best := slices.MaxFunc(kinds, func(a, b plan.Shape) int { return len(newPairs(a)) - len(newPairs(b)) })
		if len(newPairs(best)) == 0 {
			return chosen
		}
		for _, pair := range newPairs(best) {
			met[pair] = true
		}
		chosen = append(chosen, best)
	}
}

const tinyConfig = `{"model_type": %q, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": %d, "num_attention_heads": 4,
	"num_key_value_heads": 2, "head_dim": 4, "vocab_size": 32, "max_position_embeddings": 64, "hidden_act": "silu", "initializer_range": 0.1,
	"pad_token_id": null, "bos_token_id": 1, "eos_token_id": 2, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0%s}`

// The plans are made for GPUs, and run on processors. Programs have a test of their own.
func TestEveryKindOfPlanThatIsMarkedTrainsTheSameModel(t *testing.T) {
	dir := parallelDir(t)
	estimator, gangs := estimate.New(must(cluster.ReadInline("8xa100,1xh100")), nil), map[string][]any{}
	unused := plan.Motley.Without(plan.DDP, plan.Program, plan.Grow, plan.Fork)
	add := func(family string, gpus int, label string) {
		spec := must(load.Job(write(dir, "job.yaml", fmt.Sprintf("{command: x, model: ./%s, seq_len: 8, batch: 8, gpus: %d, plan: %s}", family, gpus, label))))
		entry := must(estimator.Menu(spec, plan.Experience{})).Entries[0]
		launch := backend.Launch{Spec: spec, Entry: entry}
		gangs[fmt.Sprint(family, "-", gpus, "-", entry.Shape.Label)] = []any{family, gpus, launch.Variables("cpu", "")}
		unused = unused.Without(plan.FeaturesOf(entry.Plan)...)
	}
	describe := func(family string, blocks int, more string) {
		must(0, os.MkdirAll(filepath.Join(dir, family), 0o700))
		write(dir, family+"/config.json", fmt.Sprintf(tinyConfig, family, blocks, more))
	}
	for _, family := range plan.SplitFamilies {
		describe(family, 2, "")
		add(family, 4, "ddp-tp2-sp-pp2")
		add(family, 2, "ddp-cp2")
	}
	for _, family := range plan.PipelinedFamilies {
		describe(family, 2, "")
		add(family, 4, "ddp-pp2-cp2")
	}
	for _, family := range cost.ExpertFamilies {
		describe(family, 2, `, "num_local_experts": 4, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32`)
		add(family, 2, "ddp-ep2-offload2")
		add(family, 4, "fsdp-cp2-ep2-selective")
	}
	describe("llama", 4, "")
	add("llama", 4, "ddp-tp2-pp2")
	for _, kind := range everyPair(kindsThatRun(t, dir)) {
		add("llama", kind.GPUs, kind.Label)
	}
	cmd := exec.CommandContext(t.Context(), reference.Python(t), script("every_plan.py"), write(dir, "plans.json", string(must(json.Marshal(gangs)))))
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	var differences map[string]float64
	if err != nil || json.Unmarshal(out, &differences) != nil || len(differences) != len(gangs) || len(unused.Features) > 0 {
		t.Fatalf("%v, with no plan for %v\n%s%s", err, unused.Features, out, &stderr)
	}
	for name, difference := range differences {
		if !(difference <= 1e-5) {
			t.Errorf("under %s, the weights differ from one process's by %v", name, difference)
		}
	}
	t.Log(differences)
}
