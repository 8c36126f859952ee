package e2e

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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

// The GPUs exist only in a stand-in for nvidia-smi, and the job only says that it could train.
func TestPlanTheSimulatorAndAServerAgree(t *testing.T) {
	const steps = 1e6
	hello := `{"version":1,"event":"hello","abilities":{"plans":["ddp","fsdp","recompute","offload","tp","pp","uneven"],"tp_degrees":[2,4,8],"blocks":%d}}`
	for _, c := range []struct {
		model                 string
		blocks, seqLen, batch int
		gpus                  map[string]int
	}{
		{"llama-2-13b", 40, 2048, 256, map[string]int{"H100-SXM-80GB": 4}},
		{"llama-3-8b", 32, 4096, 100, map[string]int{"A100-SXM-80GB": 7}},
		{"gpt2-xl", 48, 1024, 256, map[string]int{"H100-SXM-80GB": 2, "A100-SXM-80GB": 2, "V100-SXM2-32GB": 4}},
	} {
		t.Run(c.model, func(t *testing.T) {
			t.Parallel()
			s := newService(t)
			nodes, cards, index := "node,gpu_type,gpus,cpus,host_memory_gib\n", "#!/bin/sh\n", 0
			for name, count := range c.gpus {
				nodes += fmt.Sprintf("%s,%[1]s,%d,64,1024\n", name, count)
				for range count {
					cards += fmt.Sprintf("echo '%d, GPU-%[1]d, %s, 81920, Disabled'\n", index, name)
					index++
				}
			}
			clusterFile := write(s.Dir, "cluster.csv", nodes)
			want := plansOf(t, s.Dir, c.model, "--framework", "motley", "--cluster", clusterFile, "--seq-len", fmt.Sprint(c.seqLen), "--global-batch", fmt.Sprint(c.batch))[0]
			requireSame := func(where, label string, step float64) {
				if label != want.Plan || math.Abs(step/want.Step-1) > 1e-6 {
					t.Errorf("plan says %+v, and %s %s at %v s", want, where, label, step)
				}
			}

			write(s.Dir, "jobs.csv", fmt.Sprintf("job,submit_s,model,seq_len,global_batch,steps,gpus,precision\na,0,%s,%d,%d,%v,2,bf16\n", c.model, c.seqLen, c.batch, steps))
			motleyOutput(t, s.Dir, "simulate", ".", "--schedule", "schedule.csv")
			stint := must(csv.NewReader(strings.NewReader(read(s.Dir, "schedule.csv"))).ReadAll())[1]
			requireSame("the simulator", stint[3], must(strconv.ParseFloat(stint[2], 64))/steps)

			must(0, os.Chmod(write(s.Dir, "nvidia-smi", cards), 0o700))
			write(s.Dir, "hello", fmt.Sprintf(hello+"\n", c.blocks))
			s.Args, s.Env = []string{"--cluster", clusterFile}, append(s.Env, "PATH="+s.Dir+":"+os.Getenv("PATH"))
			id := s.start().submit(fmt.Sprintf(`{command: '[ $RANK != 0 ] || cat hello >> $MOTLEY_REPORTS; exec sleep 600', grace: 1s,
				model: %s, seq_len: %d, batch: %d, steps: %d, precision: bf16, gpus: 1-8, plans: all}`, c.model, c.seqLen, c.batch, int(steps)))
			var live api.Option
			// Unequal shares come only after its hello.
			eventually(t, fmt.Sprintf("the job runs as %+v", want), func() bool {
				why := must(call[api.Why](s, fmt.Sprintf("GET /jobs/%d/why", id), nil))
				if i := slices.IndexFunc(why.Options, func(o api.Option) bool { return o.Verdict == "chosen" }); i >= 0 && len(why.Job.Holds) > 0 {
					live = why.Options[i]
				}
				return live.GPUs == want.GPUs && live.GPU == want.GPU && live.Plan == want.Plan
			})
			requireSame("the server", live.Plan, live.StepTime)
		})
	}
}

// kindsThatRun has a label for each combination of features that is marked as running, on the fewest GPUs that it can have.
func kindsThatRun(t *testing.T, dir string) map[string]planned {
	kinds, degree := map[string]planned{}, regexp.MustCompile(`(tp|pp|offload|mb)\d+`)
	for _, gpus := range []string{"1xa100", "2xa100", "1xa100,1xh100", "4xa100", "8xa100"} {
		size := fmt.Sprint(must(cluster.ReadInline(gpus)).GPUs())
		for _, framework := range []string{"", "motley"} {
			for _, p := range plansOf(t, dir, "./llama", "--cluster", gpus, "--gpus", size, "--framework", framework, "--precision", "fp32", "--global-batch", "8", "--seq-len", "8", "--top", "999") {
				// Memory is not short here, so the search has no use for recomputation or small passes. Every second kind is given them.
				leaner := plan.Shape{GPUs: p.GPUs, Label: p.Plan}.Plan()
				kind := degree.ReplaceAllString(strings.Split(p.Plan, "-mb")[0], "$1") + fmt.Sprint(leaner.Uneven)
				if _, known := kinds[kind]; !p.Runs || known {
					continue
				}
				if len(kinds)%2 == 0 {
					leaner.Recompute, leaner.MicroBatch, leaner.OwnPasses = cost.Full, 1, false
				}
				p.Plan = leaner.String()
				kinds[kind] = p
				if leaner.Uneven { // of which only the best is listed
					leaner.OffloadCPUs = 2
					p.Plan = leaner.String()
					kinds[kind+"offload"] = p
				}
			}
		}
	}
	return kinds
}

const tinyConfig = `{"model_type": %q, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2,
	"num_key_value_heads": 2, "head_dim": 8, "vocab_size": 32, "max_position_embeddings": 64, "hidden_act": "silu", "initializer_range": 0.1,
	"pad_token_id": null, "bos_token_id": 1, "eos_token_id": 2, "resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}`

// The plans are made for GPUs, and run on processors. Programs have a test of their own.
func TestEveryKindOfPlanThatIsMarkedTrainsTheSameModel(t *testing.T) {
	dir := parallelDir(t)
	estimator, gangs := estimate.New(must(cluster.ReadInline("8xa100,1xh100")), nil), map[string][]any{}
	unused := map[plan.Feature]bool{plan.FSDP: true, plan.Recompute: true, plan.Offload: true, plan.TP: true, plan.PP: true, plan.Uneven: true}
	add := func(family string, gpus int, label string) {
		spec := must(load.Job(write(dir, "job.yaml", fmt.Sprintf("{command: x, model: ./%s, seq_len: 8, batch: 8, gpus: %d, plan: %s}", family, gpus, label))))
		entry := must(estimator.Menu(spec, plan.Experience{})).Entries[0]
		launch := backend.Launch{Spec: spec, Entry: entry}
		gangs[fmt.Sprint(family, "-", gpus, "-", entry.Shape.Label)] = []any{family, gpus, launch.Variables("cpu", "")}
		for _, f := range plan.FeaturesOf(entry.Plan) {
			delete(unused, f)
		}
	}
	for _, family := range slices.Concat(plan.SplitFamilies, plan.PipelinedFamilies) {
		must(0, os.Mkdir(filepath.Join(dir, family), 0o700))
		write(dir, family+"/config.json", fmt.Sprintf(tinyConfig, family))
		if slices.Contains(plan.SplitFamilies, family) {
			add(family, 4, "ddp-tp2-pp2")
		} else {
			add(family, 2, "ddp-pp2")
		}
	}
	for _, p := range kindsThatRun(t, dir) {
		add("llama", p.GPUs, p.Plan)
	}
	cmd := exec.CommandContext(t.Context(), reference.Python(t), script("every_plan.py"), write(dir, "plans.json", string(must(json.Marshal(gangs)))))
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	var differences map[string]float64
	if err != nil || json.Unmarshal(out, &differences) != nil || len(differences) != len(gangs) || len(unused) > 0 {
		t.Fatalf("%v, with no plan for %v\n%s%s", err, unused, out, &stderr)
	}
	for name, difference := range differences {
		if !(difference <= 1e-5) {
			t.Errorf("under %s, the weights differ from one process's by %v", name, difference)
		}
	}
	t.Log(differences)
}
