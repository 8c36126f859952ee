package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/load"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/units"
)

type planFlags struct {
	cluster, precision  string
	seqLen, globalBatch int
	gpus, steps, top    int
	tokens              float64
	json                bool
}

func planCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan MODEL",
		Short: "Rank the ways to train a model on a cluster",
		Long: "Predicts the best parallel plan for each type and number of GPUs, and ranks them, fastest first.\n\n" +
			"MODEL is a Hugging Face config.json, its folder, or one of:\n  " + strings.Join(model.BuiltinNames(), ", "),
		Example: "  motley plan llama-3-8b\n" +
			"  motley plan ./my-model --cluster 16xa100 --seq-len 8192 --global-batch 128 --tokens 2e10\n" +
			"  motley plan llama-3-70b --cluster h100-pod --gpus 64",
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.cluster, "cluster", "mixed-lab", "a YAML or CSV file, a list such as 16xh100,8xa100, or one of "+strings.Join(cluster.ExampleNames(), ", "))
	flags.IntVar(&f.seqLen, "seq-len", 0, "tokens in a sequence (default the model's context, up to 4096)")
	flags.IntVar(&f.globalBatch, "global-batch", 256, "sequences in an optimiser step")
	flags.Float64Var(&f.tokens, "tokens", 1e9, "tokens to train on, for the time to finish")
	flags.IntVar(&f.steps, "steps", 0, "steps to train for, in place of --tokens")
	flags.IntVar(&f.gpus, "gpus", 0, "compare every split of exactly this many GPUs")
	flags.StringVar(&f.precision, "precision", "mixed", "mixed, mixed-fp32-grads or fp32")
	flags.IntVar(&f.top, "top", 15, "the most plans to show")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("tokens", "steps")
	return cmd
}

// planning is one answer, ready to print.
type planning struct {
	cost.Workload
	cluster *cluster.Cluster
	steps   float64
	plan.Result
	remedies []plan.Remedy
}

func (f *planFlags) run(cmd *cobra.Command, modelName string) error {
	p, err := f.question(cmd, modelName)
	if err != nil {
		return err
	}
	if f.gpus > 0 {
		p.Result = plan.Splits(p.Workload, p.cluster, f.gpus)
	} else {
		p.Result = plan.Scaling(p.Workload, p.cluster)
	}
	if len(p.Plans) == 0 && p.Closest == nil {
		return fmt.Errorf("no plan uses exactly %d GPUs of one type out of %s: they must spread evenly over nodes, and DP must divide "+
			"the batch of %d; leave out --gpus to see counts that work", f.gpus, p.cluster, p.GlobalBatch)
	}
	hidden := max(0, len(p.Plans)-f.top)
	if p.Plans = p.Plans[:len(p.Plans)-hidden]; p.Closest != nil {
		p.remedies = plan.Remedies(p.Workload, *p.Closest)
	}
	if out := cmd.OutOrStdout(); f.json {
		err = printJSON(out, p.forJSON())
	} else if p.Closest == nil {
		p.printRanking(out, hidden, !cmd.Flags().Changed("cluster"))
	}
	if p.Closest != nil {
		return p.shortfall()
	}
	return err
}

func (f *planFlags) question(cmd *cobra.Command, modelName string) (*planning, error) {
	m, err := load.Model("", modelName)
	if err = cmp.Or(err,
		inRange(cmd, "seq-len", f.seqLen, 1, m.LongestSeqLen()),
		inRange(cmd, "global-batch", f.globalBatch, 1, cost.MaxGlobalBatch),
		inRange(cmd, "gpus", f.gpus, 1, cluster.MaxGPUs),
		inRange(cmd, "steps", f.steps, 1, math.MaxInt32),
		inRange(cmd, "tokens", f.tokens, 1, 1e18),
		inRange(cmd, "top", f.top, 1, math.MaxInt32),
		oneOf("precision", f.precision, "mixed", "mixed-fp32-grads", "fp32"),
	); err != nil {
		return nil, err
	}
	p := &planning{Workload: cost.Workload{
		Model: m, SeqLen: cmp.Or(f.seqLen, m.DefaultSeqLen()), GlobalBatch: f.globalBatch,
		FP32: f.precision == "fp32", FP32Gradients: f.precision == "mixed-fp32-grads",
	}}
	p.steps = cmp.Or(float64(f.steps), math.Ceil(f.tokens/p.tokensPerStep()))
	p.cluster, err = load.Cluster(f.cluster)
	return p, err
}

func (p *planning) tokensPerStep() float64 { return float64(p.SeqLen) * float64(p.GlobalBatch) }

func (p *planning) printRanking(w io.Writer, hidden int, exampleCluster bool) {
	hint := ""
	if exampleCluster {
		hint = " (an example; give yours with --cluster)"
	}
	say(w, "Model    %s, %s parameters", p.Model.Name, units.Count(float64(p.Model.Params())))
	say(w, "Work     %.0f steps of %d × %d tokens, %s tokens in all", p.steps, p.GlobalBatch, p.SeqLen, units.Count(p.steps*p.tokensPerStep()))
	say(w, "Cluster  %s%s\n", p.cluster, hint)
	rows, footnote := make([][]any, len(p.Plans)), ""
	for i, c := range p.Plans {
		total := units.Seconds(p.steps) * c.Step
		mark := " "
		if c.Tight() {
			mark, footnote = "*", "\n* Close to the limit: try it before you rely on it."
		}
		rows[i] = []any{
			i + 1, gpusOf(c), c.DP, c.TP, c.PP, c.ZeRO, c.MicroBatch, map[bool]string{true: "yes", false: "no"}[c.Recompute], c.Step,
			fmt.Sprintf("%.1f of %.3g GiB%s", c.Memory.InGiB(), c.Hardware.GPU.Memory.InGiB(), mark), total,
			units.Count(float64(total) / 3600 * float64(c.GPUs())),
		}
	}
	printTable(w, []string{">#", "GPUs", ">DP", ">TP", ">PP", ">ZeRO", ">Micro-batch", "Recompute", ">Step", ">Memory per GPU", ">To finish", ">GPU-hours"}, rows)
	if hidden > 0 {
		say(w, "and %s; --top shows more", units.Plural(hidden, "slower plan"))
	}
	say(w, "\nThese figures are predicted from datasheets, not measured.%s", footnote)
}

func gpusOf(c plan.Candidate) string { return fmt.Sprintf("%d × %s", c.GPUs(), c.Hardware.GPU.Name) }

// shortfall says by how much the closest plan misses, and what would fit.
func (p *planning) shortfall() error {
	c := p.Closest
	var text strings.Builder
	say(&text, "no plan for %s with %d-token sequences fits on %s.", p.Model.Name, p.SeqLen, p.cluster)
	say(&text, "The closest, %s on %s, is predicted to need %s a GPU: %s more than the %s there is.",
		c.Plan, gpusOf(*c), c.Memory, c.Memory-c.Hardware.GPU.Memory, c.Hardware.GPU.Memory)
	if len(p.remedies) == 0 {
		say(&text, "No one change of GPU count, GPU type or sequence length is enough; try a smaller model, or a larger --global-batch to shard over.")
	} else {
		say(&text, "What would fit:")
	}
	for _, r := range p.remedies {
		change := gpusOf(r.Candidate)
		if r.SeqLen != p.SeqLen {
			change = fmt.Sprintf("--seq-len %d on %s", r.SeqLen, change)
		}
		say(&text, "  %s, with %s: %s a GPU, %s a step", change, r.Plan, r.Memory, r.Step)
	}
	return errors.New(strings.TrimSpace(text.String()))
}

type planJSON struct {
	GPUType     string        `json:"gpu_type"`
	GPUs        int           `json:"gpus"`
	Nodes       int           `json:"nodes"`
	DP          int           `json:"dp"`
	TP          int           `json:"tp"`
	PP          int           `json:"pp"`
	ZeRO        int           `json:"zero"`
	MicroBatch  int           `json:"micro_batch"`
	Recompute   string        `json:"recompute"`
	StageLayers []int         `json:"stage_layers"`
	SeqLen      int           `json:"seq_len"`
	Step        units.Seconds `json:"step_s"`
	Total       units.Seconds `json:"total_s"`
	MemGiB      float64       `json:"mem_gib"`
	GPUMemGiB   float64       `json:"gpu_mem_gib"`
}

func (p *planning) forJSON() any {
	convert := func(c plan.Candidate, seqLen int) planJSON {
		return planJSON{
			GPUType: c.Hardware.GPU.Name, GPUs: c.GPUs(), Nodes: c.Nodes(), DP: c.DP, TP: c.TP, PP: c.PP, ZeRO: c.ZeRO,
			MicroBatch: c.MicroBatch, Recompute: map[bool]string{true: "full", false: "none"}[c.Recompute],
			StageLayers: c.StageLayers(p.Model.Layers), SeqLen: seqLen, Step: c.Step, Total: units.Seconds(p.steps) * c.Step,
			MemGiB: c.Memory.InGiB(), GPUMemGiB: c.Hardware.GPU.Memory.InGiB(),
		}
	}
	out := struct {
		Model       string     `json:"model"`
		Params      int        `json:"params"`
		GlobalBatch int        `json:"global_batch"`
		Steps       float64    `json:"steps"`
		Plans       []planJSON `json:"plans"`
		Closest     *planJSON  `json:"closest,omitempty"`
		WouldFit    []planJSON `json:"would_fit,omitempty"`
	}{Model: p.Model.Name, Params: p.Model.Params(), GlobalBatch: p.GlobalBatch, Steps: p.steps, Plans: []planJSON{}}
	for _, c := range p.Plans {
		out.Plans = append(out.Plans, convert(c, p.SeqLen))
	}
	if p.Closest != nil {
		out.Closest = new(convert(*p.Closest, p.SeqLen))
	}
	for _, r := range p.remedies {
		out.WouldFit = append(out.WouldFit, convert(r.Candidate, r.SeqLen))
	}
	return out
}
