package runs

import (
	"errors"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
)

func read(table string) ([]Run, error) {
	return Reader{Catalog: cluster.Builtin(), Model: func(name string) (model.Model, error) {
		if m, ok := model.Builtin(name); ok {
			return m, nil
		}
		return model.Model{}, errors.New("no such model")
	}}.Read(input.NewFile("runs.csv", table))
}

const start = "model,seq_len,global_batch,gpu,gpus,"

func TestEmptyCellsGetValuesThatFitWhateverWasMeasured(t *testing.T) {
	runs, err := read(start + "tp,status,step_s\nllama-3-8b,8192,64,a100,8,2\nllama-3-8b,8192,64,a100,8,2,oom\nllama-3-8b,8192,64,a100,8,2,ok,1000")
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range runs {
		if e := r.Predict(nil); !e.Fits() || e.TP != 2 || e.GPUs() != 8 || e.Step != runs[0].Predict(nil).Step {
			t.Errorf("%s became %v", r.ID, e.Plan)
		}
	}
	if e := Measured(runs)[1].Predict(nil); e.Fits() {
		t.Errorf("a guessed plan, %v, is held against the memory model", e.Plan)
	}
}

func TestAnyRowIsRefusedOrGetsFiniteFigures(t *testing.T) {
	columns := "dp,tp,pp,cp,ep,micro_batch,virtual_stages,zero,offload_cpus,gpus_per_node,lora_rank"
	rapid.Check(t, func(t *rapid.T) {
		cell := func(values ...string) string { return rapid.SampledFrom(values).Draw(t, "cell") }
		row := []string{cell("gpt2", "mixtral-8x7b"), cell("1", "1024"), cell("1", "7", "64"), cell("t4", "h100", "cpu"), cell("1", "4", "6", "48")}
		for range strings.Count(columns, ",") + 1 {
			row = append(row, cell("", "", "", "", "1", "2", "3", "16"))
		}
		row = append(row, cell("", "", "13|1", "1|1|12"), cell("", "", "t4;h100", "a100|t4|a100"))
		if runs, err := read(start + columns + ",stage_layers,stage_gpus\n" + strings.Join(row, ",")); err == nil {
			if e := runs[0].Predict(nil); !(e.Step > 0 && e.Step < 1e9 && e.Memory > 0 && e.Memory < 1e18) {
				t.Fatalf("%v: %v and %v", e.Plan, e.Step, e.Memory)
			}
		}
	})
}

func TestBadRunsAreRefused(t *testing.T) {
	for table, want := range map[string]string{
		start + "dp":                                     "there are no runs",
		start + "dp\nnobody,8,8,a100,8":                  "runs.csv:2: no such model",
		start + "dp\n,8,8,a100,8":                        "layers is missing",
		start + "dp\ngpt2,8,8,a1000,8":                   `did you mean "a100"`,
		start + "dp\ngpt2,8,8,a100+t4,8":                 "stage_gpus is missing",
		start + "dp\ngpt2,8,8,a100,1e9":                  `gpus is "1e9"`,
		start + "dp,tp,pp\ngpt2,8,8,a100,8,2,2,1":        "make dp × tp × pp × cp equal gpus",
		start + "dp\ngpt2,8,4,a100,8,8":                  "a batch of 4 on 8 GPUs",
		start + "dp,micro_batch\ngpt2,8,8,a100,8,8,2":    `micro_batch is "2"`,
		start + "stage_layers\ngpt2,8,8,a100,8,6|6":      "add up to 14",
		start + "stage_gpus\ngpt2,8,8,a100,8,a100|t4|t4": "3 nodes for 8 GPUs",
		start + "recompute\ngpt2,8,8,a100,8,selectiv":    `did you mean "selective"`,
		start + "step_s\ngpt2,8,8,a100,8,-1":             `step_s is "-1"`,
		start + "microbatch\ngpt2,8,8,a100,8,1":          `did you mean "micro_batch"`,
	} {
		if _, err := read(table); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", table, err, want)
		}
	}
}
