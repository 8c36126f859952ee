package export

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/reference"
)

const latentExperts = `{"model_type": "deepseek_v3", "num_hidden_layers": 8, "hidden_size": 1024, "num_attention_heads": 16, "intermediate_size": 4096,
	"vocab_size": 32000, "kv_lora_rank": 128, "n_routed_experts": 8, "n_shared_experts": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 512}`

// variedSetups returns some plans of each kind that the framework allows, for several models and GPUs.
func variedSetups(f Framework) (setups []setup) {
	named := func(name string) model.Model { m, _ := model.Builtin(name); return m }
	latent, _ := model.Read("odd\nname $(exit 1)", input.NewFile("c", latentExperts))
	for _, c := range []struct {
		cost.Workload
		cluster string
	}{
		{cost.Workload{Model: named("llama-3-8b"), SeqLen: 8192}, "16xh100"},
		{cost.Workload{Model: named("llama-3-70b"), SeqLen: 2048, FP8: true}, "32xh100,32xa100"},
		{cost.Workload{Model: named("llama-2-13b"), SeqLen: 2048}, "8xh100,8xa100"},
		{cost.Workload{Model: named("mistral-7b"), SeqLen: 2048, FP32Gradients: true}, "1xa100"},
		{cost.Workload{Model: named("gpt2-large"), SeqLen: 1024}, "4xv100"},
		{cost.Workload{Model: named("qwen2.5-0.5b"), SeqLen: 1024, FP32: true}, "2xa40"},
		{cost.Workload{Model: latent, SeqLen: 1024, FP32Gradients: f.FP32Gradients}, "8xh100"},
	} {
		c.GlobalBatch = 64
		hardware, _ := cluster.ReadInline(c.cluster)
		if f.Lacks(&c.Workload, hardware.Types[0]) != "" {
			continue
		}
		seen := map[string]bool{}
		for _, p := range (plan.Search{Workload: c.Workload, Stack: &f.Stack}).Splits(hardware, hardware.GPUs()).Plans {
			if kind := fmt.Sprint(p.TP > 1, p.PP > 1, p.CP > 1, p.EP > 1, p.Chunks > 1, p.ZeRO, p.Recompute, p.OffloadCPUs); !seen[kind] {
				setups, seen[kind] = append(setups, setup{c.Workload, p, "", 0}), true
			}
		}
	}
	return setups
}

// record saves the files, and runs launch.sh with launchers that only write down their arguments.
func record(t *testing.T, files []File, gpus int) string {
	dir := filepath.Join(t.TempDir(), "a folder")
	recorder := "#!/bin/sh\nprintf '%s\\n' \"$@\" > argv\n"
	err := os.Mkdir(dir, 0o755)
	for _, file := range append(files, File{"torchrun", recorder}, File{"accelerate", recorder}, File{"gpus", fmt.Sprint(gpus)}) {
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, file.Name), []byte(file.Text), 0o755)
		}
	}
	command := exec.Command("sh", filepath.Join(dir, "launch.sh"))
	if strings.Contains(files[len(files)-1].Text, "your training script") {
		command.Args = append(command.Args, "train.py")
	}
	command.Dir, command.Env = dir, []string{"PATH=" + dir + ":" + os.Getenv("PATH"), "NODE_RANK=1", "MASTER_ADDR=127.0.0.1", "RECIPE=base:recipe"}
	if output, failed := command.CombinedOutput(); err != nil || failed != nil {
		t.Fatal(err, failed, string(output))
	}
	return dir
}

func TestEachFrameworksOwnParserReadsThePlan(t *testing.T) {
	for _, f := range Frameworks[1:] { // the tests of motley plan read its own
		t.Run(f.Name, func(t *testing.T) {
			command := exec.Command(reference.Python(t), filepath.Join("testdata", "parse.py"), f.Name)
			if f.Name == "megatron" && runtime.GOOS != "linux" {
				t.Skip("Megatron imports Triton, which is only for Linux")
			}
			setups := variedSetups(f)
			for _, s := range setups {
				command.Args = append(command.Args, record(t, f.files(s), s.GPUs()))
			}
			var log bytes.Buffer
			command.Stderr, command.Env = &log, append(os.Environ(), "HF_HUB_OFFLINE=1")
			output, err := command.Output()
			var readings []map[string]int
			if err != nil || json.Unmarshal(output[max(0, bytes.LastIndex(output, []byte("[{"))):], &readings) != nil || len(readings) != len(setups) || len(setups) < 5 {
				t.Fatalf("%v, with %d plans: %s", err, len(setups), log.Bytes()[max(0, log.Len()-3000):])
			}
			for i, s := range setups {
				want := map[string]int{"dp": s.DP, "tp": s.TP, "pp": s.PP, "chunks": s.Chunks, "zero": s.ZeRO, "batch": s.GlobalBatch}
				for name, got := range readings[i] {
					if got != want[name] {
						t.Errorf("%v of %s is read with a %s of %d", s.Plan, s.Model.Name, name, got)
					}
				}
			}
		})
	}
}
