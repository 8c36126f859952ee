package job

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// Search returns the question that the planner must answer for this job, without its graph, which is slow to read.
func (s *Spec) Search(known plan.Experience) plan.Search {
	precision := cmp.Or(s.Precision, cmp.Or(known.Abilities, &plan.Abilities{}).Precision, "fp32")
	w := cost.Workload{GlobalBatch: s.Batch, LoRARank: s.LoRA, FP32: precision == "fp32", FP16: precision == "fp16"}
	if s.Model != nil {
		w.Model, w.SeqLen = *s.Model, cmp.Or(s.SeqLen, s.Model.DefaultSeqLen())
	}
	return plan.Search{
		Workload: w, Stack: &plan.Motley, MinGPUs: s.MinGPUs, MaxGPUs: s.MaxGPUs,
		Script: &plan.Script{
			Features: s.Features, Pinned: s.Plan, MicroBatch: s.MicroBatch, CPUs: s.PerGPU.CPUs, GrowBatch: s.GrowBatch, Fork: s.Fork, Experience: known,
		},
	}
}

// AtMost returns the spec with its range of GPUs cut short.
func (s *Spec) AtMost(gpus int) *Spec {
	within := *s
	within.MaxGPUs = min(s.MaxGPUs, gpus)
	return &within
}

// Limits lists what the job's file allows and its script rules out.
func (r *Record) Limits() []plan.Limit {
	search := r.Spec.Search(r.Experience)
	if r.Spec.Graph != "" {
		search.Script.Graph = &plan.Graph{} // only that it has one matters
	}
	return search.Limits()
}

// TakesOnTrust reports whether a plan counts on savings that neither the job's file nor its script has said that it makes.
func (r *Record) TakesOnTrust(p cost.Plan) bool {
	saves := p.ZeRO > 0 || p.Recompute != cost.KeepAll || p.OffloadCPUs > 0
	return saves && r.Spec.Model != nil && len(r.Spec.Features) == 0 && r.Spec.Plan == "" && !r.UsesPackage()
}

// readPlan reads the label of a plan that Motley's package runs.
func readPlan(v input.Value, microBatch int) string {
	label := strings.ToLower(v.Text(""))
	p, ok := cost.ParseLabel(label, 1)
	const fix = "copy a label from motley plan --framework motley, such as fsdp-tp2-recompute-mb4"
	understood := strings.Split(p.String(), "-")
	unknown := slices.DeleteFunc(strings.Split(label, "-"), func(word string) bool { return slices.Contains(understood, word) })
	switch {
	case label == "":
	case len(unknown) > 0:
		v.Refuse(fmt.Sprintf("%s is not a plan's label, as none has %s there", input.Quote(label), input.Quote(unknown[0])), fix)
	case !ok:
		v.Refuse(input.Quote(label)+" is not a plan's label", "write "+p.String())
	case microBatch > 0 && p.MicroBatch > microBatch:
		v.Refuse(fmt.Sprintf("%s has passes of %d, and micro_batch allows %d", label, p.MicroBatch, microBatch), "change or remove one of them")
	case p.SeqParallel && p.TP == 1:
		v.Refuse(label+" has sp, which is a form of tp", "add a degree such as tp2 before it")
	case p.Chunks > 1 && p.PP == 1:
		v.Refuse(label+" has chunks, which are pieces of a pipeline's stages", "add a degree such as pp2 before them")
	case p.EP > 1 && p.TP*p.PP > 1:
		v.Refuse(label+" has ep with tp or pp, which Motley's package does not run", fix)
	}
	return label
}
