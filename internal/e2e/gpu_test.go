package e2e

import (
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"

	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/units"
)

var onGPUs = flag.Bool("gpus", false, "train on this machine's GPUs, and not on two CPU slots")

// trial is a model, and the plans to train it under on each number of GPUs.
type trial struct {
	config string
	tokens int
	labels map[int][]string
}

var gpuTrials = []trial{
	{`{"model_type": "llama", "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 4, "num_attention_heads": 16,
		"num_key_value_heads": 8, "vocab_size": 32000, "max_position_embeddings": 2048}`, 2048, map[int][]string{
		1: {"ddp-mb1", "ddp-mb4", "ddp-selective-mb4", "ddp-recompute-mb4", "ddp-offload4-mb1"},
		2: {"ddp-mb1", "zero1-mb1", "zero2-mb1", "fsdp-mb1", "ddp-tp2-mb1", "ddp-tp2-sp-mb1", "fsdp-cp2-mb1", "ddp-pp2-mb1", "ddp-pp2-chunks2-mb1"},
		4: {"fsdp-mb1", "zero1-tp2-sp-selective-mb1", "zero1-pp2-chunks2-mb1"},
		8: {"fsdp-mb1", "zero1-tp2-sp-pp2-cp2-mb1"},
	}},
	{`{"model_type": "qwen3_moe", "hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 4, "num_attention_heads": 8,
		"num_key_value_heads": 4, "head_dim": 128, "num_experts": 16, "num_experts_per_tok": 4, "moe_intermediate_size": 768,
		"vocab_size": 32000, "max_position_embeddings": 2048}`, 2048, map[int][]string{
		1: {"ddp-mb1"},
		2: {"ddp-ep2-mb1", "fsdp-ep2-recompute-mb1"},
	}},
}

// Without -gpus, a small trial on processors keeps this test itself in order.
var cpuTrials = []trial{{fmt.Sprintf(tinyConfig, "llama", 2, ""), 16, map[int][]string{1: {"ddp-mb4"}, 2: {"ddp-tp2-sp-selective-mb4"}}}}

func TestPlansOnThisMachineTrainAlike(t *testing.T) {
	t.Parallel()
	gpus, trials, flags := must(cluster.ReadInline("2xcpu")), cpuTrials, []string{"--cluster", "2xcpu"}
	if *onGPUs {
		gpus, trials, flags = must(local.Discover(t.Context())).Cluster, gpuTrials, nil
		if gpus.TypeNamed(cluster.CPU) >= 0 {
			t.Skip("this machine has no GPU that Motley can use")
		}
	}
	precision := "bf16"
	if *onGPUs && slices.ContainsFunc(gpus.Types, func(gpu cluster.GPU) bool { return !gpu.BF16() }) {
		precision = "fp16"
	}
	var table strings.Builder
	rows := tabwriter.NewWriter(&table, 0, 0, 2, ' ', 0)
	fmt.Fprintln(rows, "GPUs\tplan\tpredicted step\tmeasured step\tpredicted memory\tmeasured memory")
	for _, trial := range trials {
		var first []float64
		for count := 1; count <= gpus.GPUs(); count++ {
			for _, label := range trial.labels[count] {
				dir := t.TempDir()
				write(dir, "config.json", trial.config)
				path := write(dir, "train.yaml", fmt.Sprintf("{command: \"'%s' '%s' %d\", model: ./config.json, seq_len: %[3]d, batch: 16, steps: 12, precision: %s, gpus: %d, plan: %s}",
					reference.Python(t), script("llama.py"), trial.tokens, precision, count, label))
				entries, _ := must(load.Job(path)).Search(plan.Experience{}).Menu(gpus)
				if len(entries) == 0 {
					fmt.Fprintf(rows, "%d\t%s\tdoes not fit\t\t\t\n", count, label)
					continue
				}
				motleyOutput(t, dir, slices.Concat([]string{"run"}, flags, []string{path})...)
				var losses []float64
				must(0, json.Unmarshal([]byte(read(dir, "losses.json")), &losses))
				if first == nil {
					first = losses
				}
				if !slices.EqualFunc(losses, first, func(a, b float64) bool { return math.Abs(a-b) < 0.02*b }) || losses[11] >= losses[0] {
					t.Errorf("under %s on %d, the losses are %v, and under the first plan %v", label, count, losses, first)
				}
				steps := reportsOf(dir, "1-train/start-*", job.Stepped)
				last := steps[len(steps)-1]
				fmt.Fprintf(rows, "%d × %s\t%s\t%v\t%v\t%v\t%v\n", count, entries[0].Shape.GPU, label, entries[0].Step, last.StepTime, allocated(entries[0]), last.Peak)
			}
		}
		if first == nil {
			t.Errorf("no plan fits %s", trial.config)
		}
	}
	must(0, rows.Flush())
	t.Log("\n" + table.String())
}

// allocated is what the tensors on the fullest GPU are predicted to take.
func allocated(entry plan.Entry) (most units.Bytes) {
	for _, place := range cost.NewPredictor(*entry.Workload, nil).Explain(entry.Hardware, entry.Plan).Places {
		most = max(most, place.Memory.Total())
	}
	return most
}
