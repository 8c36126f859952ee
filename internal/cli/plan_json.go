package cli

import (
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/export"
	"github.com/motley-scheduler/motley/internal/units"
)

// predictionJSON is what `plan` and `estimate` both say of a plan.
type predictionJSON struct {
	Plan      string     `json:"plan"`
	Step      float64    `json:"step_s"`
	StepRange [2]float64 `json:"step_range_s"`
	MemGiB    float64    `json:"mem_gib"`
	MemRange  [2]float64 `json:"mem_range_gib"`
}

func newPredictionJSON(e cost.Estimate, h cost.Hardware, profile *cost.Profile) predictionJSON {
	time, memory := profile.Ranges(h)
	step, gib := float64(e.Step), e.Memory.InGiB()
	return predictionJSON{e.String(), step, [2]float64{step * time.Low, step * time.High}, gib, [2]float64{gib * memory.Low, gib * memory.High}}
}

type planJSON struct {
	predictionJSON
	Runs        bool          `json:"runs"` // in Motley's own package
	GPUType     string        `json:"gpu_type"`
	GPUs        int           `json:"gpus"`
	Nodes       int           `json:"nodes"`
	Hardware    []nodesJSON   `json:"hardware"`
	DP          int           `json:"dp"`
	TP          int           `json:"tp"`
	PP          int           `json:"pp"`
	CP          int           `json:"cp"`
	EP          int           `json:"ep"`
	Chunks      int           `json:"virtual_stages"`
	ZeRO        int           `json:"zero"`
	MicroBatch  int           `json:"micro_batch"`
	Recompute   string        `json:"recompute"`
	SeqParallel bool          `json:"seq_parallel"`
	OffloadCPUs int           `json:"offload_cpus"`
	StageLayers []int         `json:"stage_layers"`
	Shares      []int         `json:"replica_micro_batches,omitempty"`
	SeqLen      int           `json:"seq_len"`
	GlobalBatch int           `json:"global_batch"`
	Total       units.Seconds `json:"total_s"`
	Cost        float64       `json:"cost,omitempty"`
	GPUMemGiB   float64       `json:"gpu_memory_gib"`
}

type nodesJSON struct {
	GPUType string `json:"gpu_type"`
	GPUs    int    `json:"gpus"`
	Nodes   int    `json:"nodes"`
}

func (p *planning) planJSON(c plan.Candidate) planJSON {
	w := p.Workload
	out := planJSON{
		predictionJSON: newPredictionJSON(c.Estimate, c.Hardware, p.Profile), Runs: p.runs(c), GPUType: c.Hardware.TypeNames(), GPUs: c.GPUs(), Nodes: c.Nodes(),
		DP: c.DP, TP: c.TP, PP: c.PP, CP: c.CP, EP: c.EP, Chunks: c.Chunks, ZeRO: c.ZeRO, MicroBatch: c.MicroBatch,
		Recompute: c.Recompute.String(), SeqParallel: c.SeqParallel, OffloadCPUs: c.OffloadCPUs, SeqLen: w.SeqLen, GlobalBatch: w.GlobalBatch,
		Total: p.total(c), Cost: p.price(c), GPUMemGiB: c.FullestGPU().Memory.InGiB(),
	}
	for _, n := range c.Hardware.Nodes {
		out.Hardware = append(out.Hardware, nodesJSON{n.GPU.Name, n.TotalGPUs(), n.Count})
	}
	for _, stage := range c.Stages {
		out.StageLayers = append(out.StageLayers, stage.Layers)
	}
	if c.Uneven {
		out.Shares = p.explain(c).Shares
	}
	return out
}

type breakdownJSON struct {
	Times      map[string]float64 `json:"step_parts_s"`
	Hidden     units.Seconds      `json:"hidden_traffic_s"`
	HostMemGiB float64            `json:"host_memory_gib"`
	Stages     []placeJSON        `json:"stages"`
}

type placeJSON struct {
	Stage   int                `json:"stage"`
	GPUType string             `json:"gpu_type"`
	Pass    units.Seconds      `json:"pass_s"`
	Memory  map[string]float64 `json:"mem_parts_gib"`
}

func (p *planning) breakdownJSON() *breakdownJSON {
	if p.breakdown == nil {
		return nil
	}
	out := &breakdownJSON{Times: map[string]float64{}, Hidden: p.breakdown.Hidden, HostMemGiB: p.breakdown.HostMemory.InGiB()}
	for term, name := range cost.TermNames {
		out.Times[name] = p.breakdown.Times[term]
	}
	for _, place := range p.breakdown.Places {
		memory := map[string]float64{}
		for part, name := range cost.PartNames {
			memory[name] = units.Bytes(place.Memory[part]).InGiB()
		}
		out.Stages = append(out.Stages, placeJSON{place.Stage + 1, p.chosen.Hardware.Nodes[place.Nodes].GPU.Name, place.Pass, memory})
	}
	return out
}

type plansJSON struct {
	Model        string         `json:"model"`
	Params       int            `json:"params"`
	Steps        float64        `json:"steps"`
	Plans        []planJSON     `json:"plans"`
	BestThatRuns *planJSON      `json:"best_that_runs,omitempty"`
	Breakdown    *breakdownJSON `json:"breakdown,omitempty"`
	Launch       []export.File  `json:"launch,omitempty"`
	Closest      *planJSON      `json:"closest,omitempty"`
	WouldFit     []planJSON     `json:"would_fit,omitempty"`
}

func (p *planning) plansJSON() plansJSON {
	w := p.Workload
	out := plansJSON{Model: w.Model.Name, Params: w.Model.Params(), Steps: p.steps(), Plans: []planJSON{}, Breakdown: p.breakdownJSON(), Launch: p.files}
	for _, c := range p.Plans {
		out.Plans = append(out.Plans, p.planJSON(c))
	}
	if p.bestThatRuns != nil {
		out.BestThatRuns = new(p.planJSON(*p.bestThatRuns))
	}
	if p.Closest != nil {
		out.Closest = new(p.planJSON(*p.Closest))
	}
	for _, r := range p.remedies {
		out.WouldFit = append(out.WouldFit, p.remedied(r).planJSON(r.Candidate))
	}
	return out
}
