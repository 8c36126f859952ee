// Package runs reads tables of training runs, measured or only proposed. docs/reference/calibrating.md lists the columns.
package runs

import (
	"fmt"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

const maxRows = 50_000

// Run is a row of a table, with every cell of its plan filled in.
type Run struct {
	calibrate.Run
	ID        string
	hungriest cost.Plan
}

// Reader has what a table may refer to.
type Reader struct {
	Catalog cluster.Catalog
	// Model finds the model of a row that names one and gives no dimensions.
	Model func(name string) (model.Model, error)
	// Profile chooses what to put in a plan's empty cells. Nil means the default.
	Profile *cost.Profile

	models map[string]model.Model
	types  map[string]cluster.GPU
}

var (
	required = []string{"global_batch", "gpu", "gpus"}
	optional = []string{
		"id", "model", "layers", "hidden", "heads", "kv_heads", "ffn", "gated_mlp", "vocab", "tied_embeddings", "seq_len",
		"attention", "precision", "grad_precision", "lora_rank",
		"gpus_per_node", "node_net_gbit", "mixed_net_gbit", "stage_gpus",
		"dp", "tp", "pp", "cp", "ep", "micro_batch", "virtual_stages", "zero", "recompute", "seq_parallel", "offload_cpus", "stage_layers",
		"status", "step_s", "tokens_per_s", "peak_mem_gib", "state_mem_gib", "time_basis", "note",
	}
)

// Read reads a table. What it puts in empty cells never depends on the measured ones.
func (r Reader) Read(file *input.File) ([]Run, error) {
	var rows []input.Row
	for row := range file.Rows(required, optional) {
		rows = append(rows, row)
		if len(rows) > maxRows {
			file.Refuse(row.Line, fmt.Sprintf("past the limit of %d runs", maxRows), "split the table")
		}
	}
	if len(rows) == 0 {
		file.Refuse(0, "there are no runs", "add a row under the header")
	}
	r.models, r.types = map[string]model.Model{}, map[string]cluster.GPU{}
	runs := make([]Run, len(rows))
	for i, row := range rows {
		run := &runs[i]
		run.ID = row.Get("id").Text(fmt.Sprint("line-", row.Line))
		run.Workload, run.Hardware = r.workload(row), r.hardware(row)
		readOutcome(row, run)
		if file.Err() == nil {
			run.Plan, run.hungriest = complete(row, cost.NewPredictor(run.Workload, r.Profile), run.Hardware)
		}
		if file.Err() != nil {
			break
		}
	}
	return runs, file.Err()
}

// Measured returns the runs as evidence. One that ran out of memory, with cells of its plan left empty,
// shows only that the most memory-hungry way to fill them does not fit.
func Measured(runs []Run) []calibrate.Run {
	measured := make([]calibrate.Run, len(runs))
	for i := range runs {
		measured[i] = runs[i].Run
		if runs[i].OutOfMemory {
			measured[i].Plan = runs[i].hungriest
		}
	}
	return measured
}

func (r Reader) workload(row input.Row) cost.Workload {
	m := r.model(row)
	if !m.FixedInput {
		row.Get("seq_len").Required("4096")
	}
	precision := row.Get("precision").OneOf("bf16", "fp16", "fp8", "fp32", "tf32")
	return cost.Workload{
		Model: m, SeqLen: m.Positions(row.Get("seq_len").Int(1, 1, model.MaxSeqLen)),
		GlobalBatch: row.Get("global_batch").Required("256").Int(1, 1, cost.MaxGlobalBatch),
		FP32:        precision == "fp32" || precision == "tf32", FP8: precision == "fp8",
		FP32Gradients: row.Get("grad_precision").OneOf("bf16", "fp16", "fp32") == "fp32",
		StoredScores:  row.Get("attention").OneOf("flash", "standard") == "standard",
		LoRARank:      row.Get("lora_rank").Int(0, 0, model.MaxHeads),
	}
}

func (r Reader) model(row input.Row) model.Model {
	name := row.Get("model").Text("")
	if name != "" && !row.Get("layers").Present() && !row.Get("hidden").Present() {
		m, found := r.models[name]
		if !found {
			var err error
			if m, err = r.Model(name); err != nil {
				row.Get("model").Refuse(err.Error(), "or give its dimensions: layers, hidden, heads and vocab")
			}
			r.models[name] = m
		}
		return m
	}
	s := model.Shape{
		Layers: row.Get("layers").Required("32").Int(1, 1, model.MaxLayers),
		Hidden: row.Get("hidden").Required("4096").Int(1, 1, model.MaxWidth),
		Heads:  row.Get("heads").Required("32").Int(1, 1, model.MaxHeads),
		Vocab:  row.Get("vocab").Required("32000").Int(1, 1, model.MaxVocab),
		Gated:  row.Get("gated_mlp").Bool(false), Tied: row.Get("tied_embeddings").Bool(false),
	}
	s.KVHeads = row.Get("kv_heads").Int(s.Heads, 1, s.Heads)
	s.FFN = row.Get("ffn").Int(4*s.Hidden, 1, model.MaxWidth)
	s.HeadDim = max(1, s.Hidden/s.Heads)
	return model.Transformer(name, s)
}

func (r Reader) gpu(cell input.Value, name string) cluster.GPU {
	gpu, found := r.types[name]
	if !found {
		gpu, found = r.Catalog.Find(strings.TrimSpace(name))
		if !found {
			cell.Refuse("unknown GPU "+input.Quote(name), r.Catalog.Suggest(name)+" (--cluster can give a file that defines it)")
		}
		r.types[name] = gpu
	}
	return gpu
}

func (r Reader) hardware(row input.Row) cost.Hardware {
	gpus := row.Get("gpus").Required("8").Int(1, 1, cluster.MaxGPUs)
	h := cost.Hardware{MixedNetwork: row.Get("mixed_net_gbit").Float(0, 0.001, 1e6) * cluster.Gbit}
	add := func(gpu cluster.GPU, count, each int) {
		network := row.Get("node_net_gbit").Float(gpu.UsualNetwork(each)/cluster.Gbit, 0.001, 1e6) * cluster.Gbit
		if last := len(h.Nodes) - 1; last >= 0 && h.Nodes[last].GPU.Name == gpu.Name && h.Nodes[last].GPUs == each {
			h.Nodes[last].Count += count
		} else if count*each > 0 {
			h.Nodes = append(h.Nodes, cost.Nodes{GPU: gpu, Count: count, GPUs: each, Network: network})
		}
	}
	kind, placed := row.Get("gpu").Required("h100"), row.Get("stage_gpus")
	nodes := strings.FieldsFunc(placed.Text(""), func(r rune) bool { return r == '|' || r == ';' })
	switch {
	case len(nodes) > maxListedNodes || len(nodes) > 0 && gpus%len(nodes) != 0:
		placed.Refuse(fmt.Sprintf("stage_gpus lists %d nodes for %d GPUs", len(nodes), gpus),
			fmt.Sprintf("list one for each replica of each stage, and at most %d", maxListedNodes))
	case len(nodes) > 0:
		for _, name := range nodes {
			add(r.gpu(placed, name), 1, gpus/len(nodes))
		}
	case strings.Contains(kind.Text(""), "+"):
		placed.Required("A100;A100|H100;H100, to say where each of the types is")
	default:
		gpu := r.gpu(kind, kind.Text(""))
		each := min(gpus, row.Get("gpus_per_node").Int(8, 1, cluster.MaxGPUsPerNode))
		add(gpu, gpus/each, each)
		add(gpu, 1, gpus%each)
	}
	return h
}

const maxListedNodes = 256

func readOutcome(row input.Row, run *Run) {
	run.OutOfMemory = row.Get("status").OneOf("ok", "oom") == "oom"
	if run.OutOfMemory {
		return // whatever stands for its time and memory is a placeholder
	}
	run.Step = units.Seconds(row.Get("step_s").Float(0, 1e-6, 1e7))
	if run.Step == 0 && row.Get("tokens_per_s").Present() {
		run.Step = units.Seconds(float64(run.Workload.SeqLen) * float64(run.Workload.GlobalBatch) / row.Get("tokens_per_s").Float(1, 1e-3, 1e15))
	}
	run.Memory = units.Bytes(row.Get("peak_mem_gib").Float(0, 0.001, 1e5)) * units.GiB
	if run.Memory > 0 && !slices.ContainsFunc(run.Hardware.Nodes, func(n cost.Nodes) bool { return run.Memory <= 2*n.GPU.Memory }) {
		row.Get("peak_mem_gib").Refuse(fmt.Sprintf("a peak of %s is far more than the GPU has", run.Memory), "give it in GiB, for one GPU")
	}
	run.Ran = slices.ContainsFunc([]string{"status", "step_s", "tokens_per_s", "peak_mem_gib"},
		func(column string) bool { return row.Get(column).Present() })
}
