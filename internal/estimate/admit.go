package estimate

import (
	"fmt"
	"maps"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/units"
)

// predict asks the planner for a job's menu, and words the refusal if that is empty.
func (e *Estimator) predict(spec *job.Spec, known plan.Experience, running []job.Place) (_ *Menu, err error) {
	switch {
	case e.Cluster.GPUs() == 0:
		return nil, spec.Places["gpus"].Refuse("the cluster has no GPUs", "add a node")
	case e.budget > 0 && spec.MinGPUs > e.budget:
		return nil, spec.Places["gpus"].Refuse(
			fmt.Sprintf("the job needs %d GPUs, and the server's budget is %d", spec.MinGPUs, e.budget), "ask for fewer, or start the server with a larger budget")
	case e.budget > 0:
		spec = spec.AtMost(e.budget)
	}
	search := spec.Search(known)
	search.Profile, search.Programs = e.Profile, e.programs
	for _, place := range running {
		layout := cluster.Layout(slices.Collect(maps.Values(place.Nodes)))
		layout.Sort()
		search.Script.Running = append(search.Script.Running, place.Shape)
		search.Script.Layouts = append(search.Script.Layouts, layout)
	}
	if search.Script.Graph, err = spec.ReadGraph(); err != nil {
		return nil, err
	}
	if err := e.chooseTypes(spec, &search); err != nil {
		return nil, err
	}
	entries, closest := search.Menu(e.Cluster)
	if len(entries) == 0 {
		return nil, e.refusal(spec, search, closest)
	}
	return e.withHostNeeds(spec, entries)
}

// chooseTypes lets a spec list types that this cluster lacks, so that it can travel, but not misspell one.
func (e *Estimator) chooseTypes(spec *job.Spec, search *plan.Search) error {
	c := e.Cluster
	known := slices.Concat(cluster.Catalog(c.Types), cluster.Builtin())
	for _, name := range spec.GPUTypes {
		if _, ok := known.Find(name); !ok {
			return spec.Places["gpu_types"].Refuse("unknown GPU "+input.Quote(name), known.Suggest(name))
		}
	}
	allowed := c.Only(func(gpu cluster.GPU) bool {
		return len(spec.GPUTypes) == 0 || slices.ContainsFunc(spec.GPUTypes, gpu.Matches)
	})
	if allowed.GPUs() == 0 {
		return spec.Places["gpu_types"].Refuse(
			fmt.Sprintf("none of these types is here, only %s", c), "add "+c.Types[c.Nodes[0].Type].Name+", or remove gpu_types to allow any")
	}
	search.Types = allowed.TypeNames()
	switch {
	case !search.Workload.BF16() || slices.ContainsFunc(allowed.Types, cluster.GPU.BF16):
	case spec.Precision != "" && !slices.ContainsFunc(search.Types, search.Script.HasTried):
		return spec.Places["precision"].Refuse(
			fmt.Sprintf("the job may use only %s, which lacks bf16", allowed), "use fp16 or fp32, or allow a GPU that has bf16")
	default: // the script chose bf16 or has already trained here, and PyTorch emulates it
		search.Workload.FP16 = true
	}
	return nil
}

// refusal says why a job has no way to run.
func (e *Estimator) refusal(spec *job.Spec, search plan.Search, closest *plan.Candidate) error {
	largest, types := 0, search.Types
	for kind, gpus := range e.Cluster.Capacity() {
		if gpu := e.Cluster.Types[kind]; slices.Contains(types, gpu.Name) && (spec.Precision != "bf16" || gpu.BF16()) {
			largest = max(largest, gpus)
		}
	}
	switch {
	case closest != nil:
		field, how, fix := "model", "at best", "allow more plans"
		if spec.Plan != "" {
			field, how, fix = "plan", "under "+spec.Plan, "name a leaner plan, such as one with mb1"
		}
		return spec.Places[field].Refuse(
			fmt.Sprintf("%s is predicted to need %s a GPU %s, on %s, which is %s too much",
				spec.Model.Name, closest.Needed(), how, closest.Hardware, closest.Needed()-closest.FullestGPU().Memory),
			"allow more or larger GPUs, "+fix+", or lower seq_len; this assumes Adam with fp32 weights, so drop the model line if the script needs less")
	case largest < spec.MinGPUs:
		ofType := "of one type"
		if spec.Precision == "bf16" {
			ofType += " with bf16"
		}
		return spec.Places["gpus"].Refuse(
			fmt.Sprintf("the job needs %s %s, which cannot be placed on %s", units.Plural(spec.MinGPUs, "GPU"), ofType, e.Cluster),
			fmt.Sprintf("ask for %d, or for a range such as 1-%d", largest, spec.MaxGPUs))
	case search.LacksHostMemory(e.Cluster):
		return spec.Places["gpus"].Refuse(
			fmt.Sprintf("each worker builds a model of %s on its host, and no node has room for all of its workers to", search.Script.Abilities.HostBytes),
			"build the model on the meta device and pass weights=, or ask for fewer GPUs")
	case spec.Plan != "":
		return spec.Places["plan"].Refuse(spec.Plan+" "+misfit(spec), "set gpus and gpu_types as motley plan shows them, or use plans")
	case spec.Batch > 0 && spec.Batch < spec.MinGPUs:
		return spec.Places["batch"].Refuse(
			fmt.Sprintf("a batch of %d cannot be shared by %d workers", spec.Batch, spec.MinGPUs), "raise batch, lower gpus, or allow tp or pp under plans")
	}
	return spec.Places["plans"].Refuse("none of the plans that the job allows and its script can run suits that many GPUs", "change gpus, batch or plans")
}

// misfit says why the plan that a job names cannot be laid out.
func misfit(spec *job.Spec) string {
	p := plan.Shape{Label: spec.Plan}.Plan()
	m, least := spec.Model, p.TP*p.PP*p.CP*p.EP
	switch {
	case spec.MaxGPUs/least*least < spec.MinGPUs:
		return fmt.Sprintf("needs a multiple of %d GPUs", least)
	case m != nil && !m.Shape.Splits(p.TP):
		return fmt.Sprintf("needs heads and widths that %d divides, which %s lacks", p.TP, m.Name)
	case m != nil && p.CP > 1 && m.Shape.Heads%(p.TP*p.CP) != 0:
		return fmt.Sprintf("needs a number of heads that %d divides, and %s has %d", p.TP*p.CP, m.Name, m.Shape.Heads)
	case m != nil && max(1, m.Shape.Experts.Count)%p.EP != 0:
		return fmt.Sprintf("needs a number of experts that %d divides, and %s has %d", p.EP, m.Name, m.Shape.Experts.Count)
	case m != nil && p.PP > m.Blocks():
		return fmt.Sprintf("has more stages than the %d blocks of %s", m.Blocks(), m.Name)
	case m != nil && p.PP*p.Chunks > m.Blocks():
		return fmt.Sprintf("has more chunks in all than the %d blocks of %s", m.Blocks(), m.Name)
	case p.ZeRO > 0 && spec.MaxGPUs <= p.TP*p.PP:
		return "shards over replicas, and the job's GPUs make only one"
	case p.Uneven:
		return "needs GPUs of several types from one maker"
	}
	return "does not suit the job's batch and nodes, or its script cannot run it"
}

// withHostNeeds adds the job's CPUs and host memory to its entries, and drops those that no node has enough for.
func (e *Estimator) withHostNeeds(spec *job.Spec, entries []plan.Entry) (*Menu, error) {
	for i := range entries {
		needs := &entries[i].PerGPU
		needs.CPUs = max(needs.CPUs, spec.PerGPU.CPUs)
		needs.Memory += spec.PerGPU.Memory
	}
	if m := NewMenu(e.Cluster, e.Profile, entries); m != nil {
		return m, nil
	}
	node, field := e.Cluster.Nodes[0], "host_memory_gib"
	if spec.PerGPU.CPUs*spec.MinGPUs > node.CPUs && node.CPUs > 0 {
		field = "cpus"
	}
	fix := "lower " + field + ", which counts per GPU"
	if cpus := entries[0].PerGPU.CPUs; spec.Plan != "" && cpus > spec.PerGPU.CPUs {
		field, fix = "plan", fmt.Sprintf("%s takes %d CPUs for each GPU, so lower the number after offload", spec.Plan, cpus)
	}
	return nil, spec.Places[field].Refuse(fmt.Sprintf("no node has that much for each of %s (%s has %s and %s)",
		units.Plural(spec.MinGPUs, "GPU"), node.Name, units.Plural(node.CPUs, "CPU"), node.Memory), fix)
}
