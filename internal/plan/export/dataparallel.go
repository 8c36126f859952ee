package export

import (
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

func lacksFP8(w *cost.Workload, gpu cluster.GPU) string {
	if w.FP8 {
		return "fp8"
	}
	return firstLack(w, gpu, nil)
}

// scriptNotes is what the user's own script must do.
func (s setup) scriptNotes(recomputes bool) lines {
	notes := lines{"Give your training script and its arguments."}
	notes.add(true, "It should load %d samples a GPU at a time, and update after %d of those.", s.MicroBatch, s.Passes(s.GlobalBatch))
	notes.add(recomputes, "It must recompute every block, as with model.gradient_checkpointing_enable().")
	notes.add(s.LoRARank > 0, "It must add LoRA adapters of rank %d.", s.LoRARank)
	return notes
}

var deepSpeed = Framework{
	Stack: plan.Stack{
		Name: "deepspeed", Features: []plan.Feature{plan.DDP, plan.ZeRO1, plan.FSDP, plan.Recompute, plan.Offload}, Combines: plan.Any.Combines, Lacks: lacksFP8,
	},
	files: func(s setup) []File {
		zero := map[string]any{"stage": s.ZeRO, "overlap_comm": s.ZeRO > 0}
		config := map[string]any{
			"train_batch_size": s.GlobalBatch, "train_micro_batch_size_per_gpu": s.MicroBatch,
			"gradient_accumulation_steps": s.Passes(s.GlobalBatch), "zero_optimization": zero,
		}
		if !s.FP32 {
			config[s.valueType()] = map[string]any{"enabled": true}
		}
		if s.FP32Gradients {
			config["data_types"] = map[string]any{"grad_accum_dtype": "fp32"}
		}
		threads := ""
		if s.OffloadCPUs > 0 {
			zero["offload_optimizer"] = map[string]any{"device": "cpu", "pin_memory": true}
			threads = fmt.Sprintf("OMP_NUM_THREADS=%d ", s.OffloadCPUs)
		}
		text, _ := json.MarshalIndent(config, "", "  ") // plain values always encode
		notes := append(s.scriptNotes(s.Recompute == cost.Full), "It gets the config as --deepspeed FILE, as the Trainer of transformers takes it.")
		return []File{
			{"ds_config.json", string(text) + "\n"},
			s.script(notes, threads+"exec "+s.torchrun(), `"$@" --deepspeed "$(dirname "$0")/ds_config.json"`),
		}
	},
}

var accelerate = Framework{
	Stack: plan.Stack{Name: "accelerate", Autocast: true, Features: []plan.Feature{plan.DDP, plan.FSDP, plan.Recompute}, Lacks: lacksFP8},
	files: func(s setup) []File {
		config := map[string]any{
			"compute_environment": "LOCAL_MACHINE", "distributed_type": "MULTI_GPU", "mixed_precision": s.valueType(),
			"num_machines": s.Nodes(), "num_processes": s.GPUs(), "rdzv_backend": "static", "use_cpu": false,
		}
		if s.FP32 {
			config["mixed_precision"] = "no"
		}
		if s.GPUs() == 1 {
			config["distributed_type"] = "NO"
		} else if s.ZeRO > 0 {
			config["distributed_type"], config["fsdp_config"] = "FSDP", map[string]any{
				"fsdp_version": 2, "fsdp_auto_wrap_policy": "TRANSFORMER_BASED_WRAP", "fsdp_state_dict_type": "SHARDED_STATE_DICT",
				"fsdp_reshard_after_forward": s.ZeRO == 3, "fsdp_activation_checkpointing": s.Recompute == cost.Full,
			}
		}
		text, _ := yaml.Marshal(config) // plain values always encode
		notes := s.scriptNotes(s.Recompute == cost.Full && s.ZeRO == 0)
		notes.add(s.ZeRO > 0 && s.Passes(s.GlobalBatch) > 1, "It must sync every micro-batch (sync_each_batch=True), or gradients stay unsharded.")
		return []File{{"accelerate.yaml", string(text)}, s.script(notes,
			`exec accelerate launch --config_file "$(dirname "$0")/accelerate.yaml"`,
			// Accelerate gives each node its share of this total.
			fmt.Sprintf(`--num_processes "$((gpus * %d))" --gradient_accumulation_steps %d`, s.Nodes(), s.Passes(s.GlobalBatch)),
			`--machine_rank "$NODE_RANK" --main_process_ip "$MASTER_ADDR" --main_process_port "${MASTER_PORT:-29500}" "$@"`,
		)}
	},
}
