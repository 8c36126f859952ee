package job

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Site is where a job may run.
type Site struct {
	Cluster *cluster.Cluster
	Profile *cost.Profile // nil for the default
	Cache   *plan.Cache   // optional
}

// Entries returns the ways in which the job can run, given what is known of it and the shapes that it is
// running in. If there is none, it refuses the job at the line that rules them out.
func (s *Spec) Entries(site Site, known plan.Experience, running ...plan.Shape) (plan.Entries, error) {
	c := site.Cluster
	types, err := s.allowedTypes(c)
	if err != nil {
		return nil, err
	}
	needs := s.needs(known)
	needs.Types, needs.Running, needs.Profile, needs.Cache = types, running, site.Profile, site.Cache
	precision := cmp.Or(s.Precision, cmp.Or(known.Abilities, &plan.Abilities{}).Precision, "fp32")
	if needs.Graph, err = s.graph(precision); err != nil {
		return nil, err
	}
	if s.Model != nil {
		if needs.Workload, err = s.workload(precision); err != nil {
			return nil, err
		}
	}
	entries, closest := plan.Menu(needs, c)
	switch {
	case len(entries) > 0:
		return s.withHostNeeds(entries, c)
	case closest != nil:
		return nil, s.Places["model"].Refuse(
			fmt.Sprintf("%s is predicted to need %s a GPU at best, on %d × %s, which is %s too much", s.Model.Name,
				closest.Memory, closest.GPUs(), closest.Hardware.GPU.Name, closest.Memory-closest.Hardware.GPU.Memory),
			"allow more or larger GPUs, allow more plans, or lower seq_len; this assumes Adam with fp32 weights, so drop the model line if the script needs less")
	case s.Batch > 0 && s.Batch < s.MinGPUs:
		return nil, s.Places["batch"].Refuse(
			fmt.Sprintf("a batch of %d cannot be shared by %d workers", s.Batch, s.MinGPUs), "raise batch, lower gpus, or allow tp or pp under plans")
	}
	possible, _ := plan.Menu(plan.Needs{Types: types, MinGPUs: 1, MaxGPUs: s.MaxGPUs}, c)
	largest := slices.MaxFunc(possible, func(a, b plan.Entry) int { return a.Layout.GPUs() - b.Layout.GPUs() })
	if largest.Layout.GPUs() >= s.MinGPUs {
		return nil, s.Places["plans"].Refuse("none of the plans that the job allows and its script can run suits that many GPUs", "change gpus, batch or plans")
	}
	return nil, s.Places["gpus"].Refuse(
		fmt.Sprintf("the job needs %s of one type, which cannot be placed on %s", units.Plural(s.MinGPUs, "GPU"), c),
		fmt.Sprintf("ask for %d, or for a range such as 1-%d", largest.Layout.GPUs(), s.MaxGPUs))
}

// needs has the part that depends on no cluster, and is quick to make.
func (s *Spec) needs(known plan.Experience) plan.Needs {
	return plan.Needs{
		MinGPUs: s.MinGPUs, MaxGPUs: s.MaxGPUs, Batch: s.Batch, MicroBatch: s.MicroBatch,
		Features: s.Features, GrowBatch: s.GrowBatch, Fork: s.Fork, Experience: known,
	}
}

// AtMost returns the spec with its range of GPUs cut short.
func (s *Spec) AtMost(gpus int) *Spec {
	within := *s
	within.MaxGPUs = min(s.MaxGPUs, gpus)
	return &within
}

// withHostNeeds adds the job's CPUs and host memory to its entries, and drops those that no node has enough for.
func (s *Spec) withHostNeeds(entries plan.Entries, c *cluster.Cluster) (plan.Entries, error) {
	for i := range entries {
		entries[i].PerGPU = cluster.Host{CPUs: s.PerGPU.CPUs, Memory: s.PerGPU.Memory + entries[i].PerGPU.Memory}
	}
	empty := sched.NewLedger(c)
	entries = slices.DeleteFunc(entries, func(e plan.Entry) bool { return !empty.CanPlace(&e.Option) })
	if len(entries) > 0 {
		return entries, nil
	}
	node, field := c.Nodes[0], "host_memory_gib"
	if s.PerGPU.CPUs*s.MinGPUs > node.CPUs && node.CPUs > 0 {
		field = "cpus"
	}
	return nil, s.Places[field].Refuse(
		fmt.Sprintf("no node has that much for each of %s (%s has %s and %s)", units.Plural(s.MinGPUs, "GPU"), node.Name, units.Plural(node.CPUs, "CPU"), node.Memory),
		"lower "+field+", which counts per GPU")
}

func (s *Spec) workload(precision string) (*cost.Workload, error) {
	w := &cost.Workload{Model: *s.Model, SeqLen: s.SeqLen, FP32: precision == "fp32", Autocast: precision != "fp32"}
	if w.SeqLen == 0 {
		w.SeqLen = s.Model.DefaultSeqLen()
	}
	if limit := s.Model.LongestSeqLen(); w.SeqLen > limit {
		return nil, s.Places["seq_len"].Refuse(fmt.Sprintf("%s has only %d positions", s.Model.Name, limit), "lower seq_len")
	}
	return w, nil
}

// allowedTypes lets a spec list types that this cluster lacks, so that it can travel, but not misspell one.
func (s *Spec) allowedTypes(c *cluster.Cluster) ([]int, error) {
	known := slices.Concat(cluster.Catalog(c.Types), cluster.Builtin())
	for _, name := range s.GPUTypes {
		if _, ok := known.Find(name); !ok {
			return nil, s.Places["gpu_types"].Refuse("unknown GPU "+input.Quote(name), known.Suggest(name))
		}
	}
	var types []int
	for i, gpu := range c.Types {
		if len(s.GPUTypes) == 0 || slices.ContainsFunc(s.GPUTypes, gpu.Matches) {
			types = append(types, i)
		}
	}
	if len(types) == 0 {
		return nil, s.Places["gpu_types"].Refuse(
			fmt.Sprintf("none of these types is here, only %s", c), "add "+c.Types[0].Name+", or remove gpu_types to allow any")
	}
	return types, nil
}
