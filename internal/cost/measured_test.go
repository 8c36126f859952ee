package cost

import (
	"math"
	"slices"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/reference"
)

// publishedErrors returns the median relative error in step time and in memory over a source's runs.
// Features that the model lacks (interleaving, selective recomputation, fp8) count against it.
func publishedErrors(tb testing.TB, source string) (runs int, step, memory float64) {
	file := input.NewFile(source, reference.Text(tb, "data", "measured", source+".csv"))
	var stepErrors, memoryErrors []float64
	for row := range file.Rows([]string{"id", "status"}, nil) {
		count := func(column string, fallback int) int { return row.Get(column).Int(fallback, 0, math.MaxInt32) }
		figure := func(column string, fallback float64) float64 { return row.Get(column).Float(fallback, 0, 1e9) }
		m := model.Model{
			Layers: count("layers", 0), Hidden: count("hidden", 0), Heads: count("heads", 0), KVHeads: count("kv_heads", 0),
			FFN: count("ffn", 0), Vocab: count("vocab", 0),
			GatedMLP: row.Get("gated_mlp").Bool(false), TiedEmbeddings: row.Get("tied_embeddings").Bool(false),
		}
		m.HeadDim = m.Hidden / m.Heads
		w := Workload{Model: m, SeqLen: count("seq_len", 0), GlobalBatch: count("global_batch", 0)}
		w.FP32Gradients = row.Get("grad_precision").Text("") == "fp32"
		p := Plan{
			DP: count("dp", 1), TP: count("tp", 1), PP: count("pp", 1), ZeRO: count("zero", 0),
			MicroBatch: count("micro_batch", 1), Recompute: row.Get("recompute").Text("") == "full",
		}
		// The nanotron sweep is untuned; its notes advise this subset for absolute error.
		untuned := source == "nanotron" && (p.TP > 8 || p.MicroBatch*w.SeqLen*m.Hidden/p.TP < 1<<23)
		if untuned || row.Get("status").Text("") != "ok" {
			continue
		}
		gpu, ok := cluster.Builtin().Find(row.Get("gpu").Text(""))
		if !ok {
			tb.Fatalf("%s:%d: GPU not in the catalog", source, row.Line)
		}
		got := Predict(w, Hardware{GPU: gpu, GPUsPerNode: count("gpus_per_node", 8), Network: figure("node_net_gbit", 3200) * 1e9 / 8}, p)
		stepErrors = append(stepErrors, math.Abs(float64(got.Step)/figure("step_s", 0)-1))
		if peak := figure("peak_mem_gib", 0); peak > 0 {
			memoryErrors = append(memoryErrors, math.Abs(got.Memory.InGiB()/peak-1))
		}
	}
	if file.Err() != nil {
		tb.Fatal(file.Err())
	}
	return len(stepErrors), median(stepErrors), median(memoryErrors)
}

func median(values []float64) float64 {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[len(values)/2]
}

var publishedSources = []string{"llm_foundry", "megatron", "nanotron"}

func TestPredictionsAreNearPublishedRuns(t *testing.T) {
	for _, source := range publishedSources {
		if runs, step, memory := publishedErrors(t, source); runs == 0 || step > 0.25 || memory > 0.25 {
			t.Errorf("%s: median error over %d runs is %.0f%% in time and %.0f%% in memory", source, runs, 100*step, 100*memory)
		}
	}
}

func BenchmarkPublishedRuns(b *testing.B) {
	for _, source := range publishedSources {
		b.Run(source, func(b *testing.B) {
			for b.Loop() {
				runs, step, memory := publishedErrors(b, source)
				b.ReportMetric(float64(runs), "runs")
				b.ReportMetric(100*step, "%time-error")
				if memory > 0 {
					b.ReportMetric(100*memory, "%memory-error")
				}
			}
		})
	}
}
