package cli

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/shard"
	"github.com/motley-scheduler/motley/internal/units"
)

type shardFlags struct {
	cluster      clusterFlags
	profile, out string
	output
}

func shardCommand() *cobra.Command {
	var f shardFlags
	cmd := &cobra.Command{
		Use:   "shard GRAPH --cluster FILE",
		Short: "Synthesise a program with uneven shards for unequal devices",
		Long: "Chooses how each tensor is split over all of the cluster's devices, and how much each device gets.\n\n" +
			"GRAPH is a file from motley.export_graph. docs/reference/sharding.md says how to write one, and how to run the program.",
		Example: "  motley shard graph.json --cluster 2xa100,4xt4 --out program.json",
		Args:    arguments(1, 1),
		RunE:    f.run,
	}
	f.cluster.register(cmd.Flags(), "", "a cluster file, or a list such as 2xa100,4xt4; ranks follow its order")
	cmd.Flags().StringVar(&f.profile, "profile", "", profileHelp)
	cmd.Flags().StringVar(&f.out, "out", "", "a file to write the program to")
	f.attach(cmd)
	return cmd
}

func (f *shardFlags) run(cmd *cobra.Command, args []string) error {
	path := args[0]
	if f.cluster.name == "" {
		return errors.New("--cluster is missing; give the devices to run on, as in --cluster 2xa100,4xt4")
	}
	if err := checkOutput("out", f.out, path, f.cluster.name, f.profile); err != nil {
		return err
	}
	profile, err := load.Profile(f.profile)
	if err != nil {
		return err
	}
	c, err := f.cluster.loadKnown(cmd, profile)
	if err != nil {
		return err
	}
	graph, err := load.Graph(path)
	if err != nil {
		return err
	}
	program, err := shard.Synthesise(graph, shard.Target{Hardware: allOf(c), Profile: profile})
	if err != nil {
		return fmt.Errorf("%s: %w", f.cluster.name, err)
	}
	report := newShardJSON(graph, c, program)
	if !program.Fits() {
		at := slices.IndexFunc(program.Devices, func(d shard.Device) bool { return d.Memory > d.Usable })
		return input.Place{File: path}.Refuse(
			fmt.Sprintf("no split was found that fits on %s: the leanest needs %s on rank %d (%s), which has %s to use",
				c, program.Devices[at].Memory, at, report.Devices[at].GPU, program.Devices[at].Usable),
			"export with a smaller batch, or use more or larger devices")
	}
	err = writeOutput("out", f.out, func(w io.Writer) error {
		_, err := w.Write(program.JSON())
		return err
	})
	return f.show(report, err, func() { f.printShard(report, c) })
}

// allOf returns every GPU of a cluster, in the order of its nodes.
func allOf(c *cluster.Cluster) cost.Hardware {
	h := cost.Hardware{MixedNetwork: c.MixedNetwork}
	for _, node := range c.Nodes {
		h.Nodes = append(h.Nodes, cost.Nodes{GPU: c.Types[node.Type], Count: 1, GPUs: node.GPUs, Network: node.Network, Host: node.Host})
	}
	return h
}

type shardJSON struct {
	Batch     int     `json:"global_batch"`
	Params    float64 `json:"params"`
	Operators int     `json:"operators"`
	shardStep
	Even         shardStep       `json:"even_dp"`
	Proportional shardStep       `json:"proportional_dp"`
	Gap          float64         `json:"search_gap"`
	WithoutRules []string        `json:"without_rules"`
	Devices      []shardDevice   `json:"devices"`
	Program      []shard.Section `json:"program"`
}

type shardStep struct {
	Step    units.Seconds `json:"step_s"`
	Compute units.Seconds `json:"compute_s"`
	Traffic units.Seconds `json:"traffic_s"`
	MemGiB  float64       `json:"mem_gib"`
	Fits    bool          `json:"fits"`
}

type shardDevice struct {
	Node      string  `json:"node"`
	GPU       string  `json:"gpu_type"`
	Share     float64 `json:"share"`
	MemGiB    float64 `json:"mem_gib"`
	UsableGiB float64 `json:"usable_memory_gib"`
}

func newShardJSON(g *shard.Graph, c *cluster.Cluster, p *shard.Program) *shardJSON {
	step := func(p shard.Prediction) shardStep {
		s := shardStep{Step: p.Step, Compute: p.Compute, Traffic: p.Traffic, Fits: p.Fits()}
		for _, d := range p.Devices {
			s.MemGiB = max(s.MemGiB, d.Memory.InGiB())
		}
		return s
	}
	s := &shardJSON{
		Batch: g.Batch, Params: g.Parameters(), Operators: g.Operators(), Gap: p.Gap, WithoutRules: g.WithoutRules(),
		shardStep: step(p.Prediction), Even: step(p.Even), Proportional: step(p.Proportional), Program: p.Outline(),
	}
	for _, node := range c.Nodes {
		for _, d := range p.Devices[len(s.Devices):][:node.GPUs] {
			s.Devices = append(s.Devices, shardDevice{node.Name, c.Types[node.Type].Name, d.Share, d.Memory.InGiB(), d.Usable.InGiB()})
		}
	}
	return s
}

// maxShardRows keeps the program of a model with no repeated blocks to a few screens.
const maxShardRows = 120

func (o *output) printShard(s *shardJSON, c *cluster.Cluster) {
	o.say("%s parameters, %s and a batch of %d, on %s\n", units.Count(s.Params), units.Plural(s.Operators, "operator"), s.Batch, c)
	o.printProgram(s.Program)
	o.say("\nI: whole on each device. G1: split on dimension 1. R: partial sums. Pieces are by rank.")
	if len(s.WithoutRules) > 0 {
		o.say("No rule splits these, so each device runs them whole: %s", strings.Join(s.WithoutRules, ", "))
	}
	o.say("")
	o.printRanks(s.Devices)
	o.say("")
	var rows [][]any
	add := func(name string, p shardStep) {
		remark := ""
		if !p.Fits {
			remark = "does not fit"
		}
		rows = append(rows, []any{name, p.Step, fmt.Sprintf("%.2f×", p.Step/s.Step), p.Compute, p.Traffic, units.Bytes(p.MemGiB) * units.GiB, remark})
	}
	add("This program", s.shardStep)
	add("Data parallel, by speed", s.Proportional)
	add("Data parallel, even", s.Even)
	o.table([]string{"Predicted", ">Step", ">Ratio", ">Compute", ">Traffic", ">Memory", " "}, rows)
	const inexact = "\nThe search is not exact, as it kept to a beam or had to save memory"
	if s.Gap > 0.5 { // such a bound says nothing
		o.say(inexact + ".")
	} else if s.Gap > 0 {
		o.say(inexact+": another program might be up to %.1f%% faster.", math.Ceil(1000*s.Gap)/10)
	}
}

func (o *output) printProgram(program []shard.Section) {
	var rows [][]any
	for _, section := range program {
		within := ""
		if len(section.Blocks) > 1 {
			within = "  "
			rows = append(rows, []any{describeBlocks(section.Blocks), "", "", "", ""})
		} else if len(section.Blocks) == 1 {
			within = section.Blocks[0] + "."
		}
		for _, line := range section.Lines {
			rule := fmt.Sprintf("%s → %s", repeats(line.From), repeats(line.To))
			rows = append(rows, []any{strings.TrimSuffix(within+line.Module, "."), line.Does, rule, repeats(line.Pieces), noteOn(line)})
		}
	}
	o.table([]string{"Module", "Does", "Rule", "Pieces", "Traffic"}, rows[:min(len(rows), maxShardRows)])
	if len(rows) > maxShardRows {
		o.say("... and %d more lines, which --json gives", len(rows)-maxShardRows)
	}
}

func describeBlocks(blocks []string) string {
	if len(blocks) == 2 {
		return blocks[0] + " and " + blocks[1]
	}
	return fmt.Sprintf("%d blocks from %s", len(blocks), blocks[0])
}

func noteOn(line shard.Line) string {
	switch {
	case line.Factors:
		return fmt.Sprint("sufficient factors, ", line.Traffic)
	case line.Traffic > 0:
		return line.Traffic.String()
	case line.NoRule:
		return "(no rule)"
	case line.Summed:
		return "gradient all-reduce"
	}
	return ""
}

// printRanks joins neighbouring ranks whose rows would be equal.
func (o *output) printRanks(devices []shardDevice) {
	var rows [][]any
	var first int // the rank at which the last row starts
	var last string
	for rank, d := range devices {
		row := []any{rank, d.GPU, fmt.Sprintf("%.3g%%", 100*d.Share), units.Bytes(d.MemGiB) * units.GiB, units.Bytes(d.UsableGiB) * units.GiB}
		if text := fmt.Sprint(row[1:]); text == last {
			rows[len(rows)-1][0] = fmt.Sprintf("%d-%d", first, rank)
		} else {
			rows = append(rows, row)
			first = rank
			last = text
		}
	}
	o.table([]string{"Rank", "Device", ">Share", ">Memory", ">Usable"}, rows)
}
