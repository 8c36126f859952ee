package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/export"
	"github.com/motley-scheduler/motley/internal/units"
)

// mostPlannedTypes bounds the time that a search takes.
const mostPlannedTypes = 32

type planFlags struct {
	cluster                      clusterFlags
	precision, gradPrecision     string
	profile                      string
	search, framework, out       string
	prices                       []string
	seqLen, globalBatch, lora    int
	gpus, steps, top, explainRow int
	tokens                       float64
	scaling                      bool
	output
}

func planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan MODEL",
		Short: "Rank the ways to train a model on a cluster",
		Long: "Predicts the best parallel plan for each type, mixture and number of GPUs, and ranks them, fastest first.\n" +
			"It marks those that Motley itself runs. The others need a framework such as Megatron.\n\n" +
			"MODEL is a Hugging Face config.json, its folder or its name on the hub, a list of layers, or one of:\n  " +
			strings.Join(model.BuiltinNames(), ", "),
		Example: "  motley plan llama-3-8b\n" +
			"  motley plan ./my-model --cluster 16xa100 --seq-len 8192 --global-batch 128 --tokens 2e10 --explain 1\n" +
			"  motley plan llama-3-8b --cluster 64xh100,64xa100 --scaling --price h100=2.5,a100=1.3\n" +
			"  motley plan llama-2-13b --cluster 4xh100 --framework motley\n" +
			"  motley plan llama-3-70b --cluster h100-pod --gpus 64 --framework megatron",
		Args: arguments(1, 1),
		RunE: f.run,
	}
	flags := cmd.Flags()
	f.cluster.register(flags, "mixed-lab", "a cluster file (see motley inspect), a list such as 16xh100,8xa100, or one of "+strings.Join(cluster.ExampleNames(), ", "))
	flags.IntVar(&f.seqLen, "seq-len", 0, "tokens in a sequence (default the model's context, up to 4096)")
	flags.IntVar(&f.globalBatch, "global-batch", 256, "sequences in an optimiser step")
	flags.Float64Var(&f.tokens, "tokens", 1e9, "tokens to train on, for the time to finish")
	flags.IntVar(&f.steps, "steps", 0, "steps to train for, in place of --tokens")
	flags.StringVar(&f.precision, "precision", "bf16", "bf16 (fp16 on GPUs that lack it), fp16, fp8 or fp32")
	flags.StringVar(&f.gradPrecision, "grad-precision", "", "what gradients are summed in: bf16, fp16 or fp32 (default the framework's, or else 16 bits)")
	flags.IntVar(&f.lora, "lora", 0, "freeze the model, and train LoRA adapters of this rank")
	flags.IntVar(&f.gpus, "gpus", 0, "compare every split of exactly this many GPUs")
	flags.BoolVar(&f.scaling, "scaling", false, "chart speed and cost against the type and number of GPUs")
	flags.StringSliceVar(&f.prices, "price", nil, "the price of a GPU-hour by type, as in h100=2.5,a100=1.3")
	flags.IntVar(&f.explainRow, "explain", 0, "break down the time and memory of the plan with this number")
	flags.StringVar(&f.framework, "framework", "", "plan only what this can run, and give its settings: "+strings.Join(frameworkNames(), ", "))
	flags.StringVar(&f.out, "out", "", "a folder to write the framework's settings to")
	flags.StringVar(&f.profile, "profile", "", profileHelp)
	flags.StringVar(&f.search, "search", "full", "full, or cells for Crius's Cell-guided search")
	flags.IntVar(&f.top, "top", 15, "the most plans to show, except with --scaling")
	f.attach(cmd)
	cmd.MarkFlagsMutuallyExclusive("tokens", "steps")
	cmd.MarkFlagsMutuallyExclusive("gpus", "scaling")
	return cmd
}

// planning is one answer, ready to print.
type planning struct {
	*output
	flags *planFlags

	plan.Search
	own       plan.Search // the same question, for Motley's package
	source    string      // of the model, in a form that holds in any folder
	cluster   *cluster.Cluster
	prices    map[string]float64 // of a GPU-hour, by type
	framework *export.Framework

	plan.Result
	marks        map[string]string // by planKey
	bestThatRuns *plan.Candidate
	hidden       int // plans past --top
	remedies     []plan.Remedy
	breakdown    *cost.Breakdown
	chosen       plan.Candidate // the plan that is explained or launched
	files        []export.File
	roomier      *plan.Candidate // set if the fastest plan is close to the memory limit, and another on as many GPUs is not
}

func (f *planFlags) run(cmd *cobra.Command, args []string) error {
	p, err := f.question(cmd, args[0])
	if err != nil {
		return err
	}
	if err := f.answer(p); err != nil {
		return err
	}
	if p.Closest != nil {
		return errors.Join(p.shortfall(), f.show(p.plansJSON(), nil, func() {}))
	}
	err = f.show(p.plansJSON(), nil, p.print)
	if f.gpus == 0 {
		p.warnOfAwkwardBatch()
	}
	return err
}

func (f *planFlags) answer(p *planning) error {
	p.Result, p.bestThatRuns = p.rank(f.gpus)
	if f.gpus == 0 && !f.scaling {
		p.Plans = p.worthwhile()
	}
	if !f.scaling {
		p.listBestThatRuns()
	}
	switch {
	case p.Closest != nil:
		p.remedies = p.Remedies(p.cluster, *p.Closest)
		return nil
	case len(p.Plans) == 0 && f.gpus == 0:
		return fmt.Errorf("no plan for %s runs on %s; try without --framework or --search", p.Workload.Model.Name, p.cluster)
	case f.gpus > p.cluster.GPUs():
		return fmt.Errorf("no plan uses exactly %d GPUs, as the cluster has %d; lower --gpus", f.gpus, p.cluster.GPUs())
	case len(p.Plans) == 0 && p.Cells:
		return fmt.Errorf("no Cell uses exactly %d GPUs out of %s: it needs a power of two of one type; leave out --search or --gpus", f.gpus, p.cluster)
	case len(p.Plans) == 0:
		return fmt.Errorf("no plan uses exactly %d GPUs out of %s: they must have one maker and the precision, DP must divide the batch of %d, "+
			"and TP the GPUs on each node; leave out --gpus to see counts that work", f.gpus, p.cluster, p.Workload.GlobalBatch)
	case f.explainRow > len(p.Plans):
		return fmt.Errorf("--explain is %d; give a plan's number, from 1 to %d", f.explainRow, len(p.Plans))
	}
	p.chosen = p.Plans[max(0, f.explainRow-1)]
	if f.explainRow > 0 {
		p.breakdown = new(p.explain(p.chosen))
	}
	p.roomier = p.findRoomier()
	if !f.scaling {
		p.hidden = max(0, len(p.Plans)-f.top)
	}
	p.Plans = p.Plans[:len(p.Plans)-p.hidden]
	if p.framework != nil {
		p.files = p.framework.Files(p.Workload, p.chosen, p.source, f.steps)
	}
	return writeSettings(f.out, p.files)
}

func (p *planning) findRoomier() *plan.Candidate {
	if !tight(p.Plans[0]) {
		return nil
	}
	others, _ := p.rank(p.Plans[0].GPUs())
	if i := slices.IndexFunc(others.Plans, func(c plan.Candidate) bool { return !tight(c) }); i >= 0 {
		return &others.Plans[i]
	}
	return nil
}

// question checks the flags, and reads the files that they name.
func (f *planFlags) question(cmd *cobra.Command, modelName string) (*planning, error) {
	m, err := load.Model("", modelName)
	if err = cmp.Or(err,
		inRange(cmd, "seq-len", f.seqLen, 1, m.LongestSeqLen()),
		inRange(cmd, "global-batch", f.globalBatch, 1, cost.MaxGlobalBatch),
		inRange(cmd, "lora", f.lora, 1, model.MaxHeads),
		inRange(cmd, "gpus", f.gpus, 1, cluster.MaxGPUs),
		inRange(cmd, "steps", f.steps, 1, math.MaxInt32),
		inRange(cmd, "tokens", f.tokens, 1, 1e18),
		inRange(cmd, "top", f.top, 1, math.MaxInt32),
		inRange(cmd, "explain", f.explainRow, 1, math.MaxInt32),
		oneOf("precision", f.precision, "bf16", "fp16", "fp8", "fp32"),
		oneOf("grad-precision", cmp.Or(f.gradPrecision, "fp32"), "bf16", "fp16", "fp32"),
		oneOf("search", f.search, "full", "cells"),
	); err != nil {
		return nil, err
	}
	if f.precision == "fp32" && cmp.Or(f.gradPrecision, "fp32") != "fp32" {
		return nil, errors.New("training in fp32 has 32-bit gradients; leave out --grad-precision")
	}
	if f.lora > 0 && m.AdapterParams(1) == 0 {
		return nil, fmt.Errorf("%s is a list of layers, with no matrices to adapt; leave out --lora", m.Name)
	}
	p := &planning{output: &f.output, flags: f, Search: plan.Search{Cells: f.search == "cells", Workload: cost.Workload{
		Model: m, SeqLen: m.Positions(cmp.Or(f.seqLen, m.DefaultSeqLen())), GlobalBatch: f.globalBatch, LoRARank: f.lora,
		FP32: f.precision == "fp32", FP16: f.precision == "fp16", FP8: f.precision == "fp8", FP32Gradients: f.gradPrecision == "fp32",
	}}}
	p.source, p.marks = modelName, map[string]string{}
	if _, err := os.Stat(modelName); err == nil {
		p.source, _ = filepath.Abs(modelName) // it was just read from there
	}
	if p.Profile, err = load.Profile(f.profile); err != nil {
		return nil, err
	}
	if p.cluster, err = f.cluster.loadKnown(cmd, p.Profile); err != nil {
		return nil, err
	}
	if len(p.cluster.Types) > mostPlannedTypes {
		return nil, input.Place{File: f.cluster.name}.Refuse(fmt.Sprintf("past the limit of %d GPU types to plan on", mostPlannedTypes), "list only those that you could use")
	}
	p.own = p.ownSearch(cmd.Flags().Changed("precision"))
	return p, cmp.Or(p.readPrices(f.prices), f.chooseFramework(p))
}

func (p *planning) tokensPerStep() float64 {
	return float64(p.Workload.SeqLen) * float64(p.Workload.GlobalBatch)
}

func (p *planning) steps() float64 {
	return cmp.Or(float64(p.flags.steps), math.Ceil(p.flags.tokens/p.tokensPerStep()))
}

func (p *planning) total(c plan.Candidate) units.Seconds { return units.Seconds(p.steps()) * c.Step }

// remedied is the question with a remedy's batch and sequence length, which may take other steps for the same tokens.
func (p *planning) remedied(r plan.Remedy) *planning {
	changed := *p
	changed.Workload.SeqLen, changed.Workload.GlobalBatch = r.SeqLen, r.GlobalBatch
	return &changed
}
