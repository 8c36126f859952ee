package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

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
	json         bool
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
		RunE:    func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.cluster.register(cmd.Flags(), "", "a cluster file, or a list such as 2xa100,4xt4; ranks follow its order")
	cmd.Flags().StringVar(&f.profile, "profile", "", profileHelp)
	cmd.Flags().StringVar(&f.out, "out", "", "a file to write the program to")
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *shardFlags) run(cmd *cobra.Command, path string) error {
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
	if err := f.write(program); err != nil {
		return err
	}
	if f.json {
		return printJSON(cmd.OutOrStdout(), report)
	}
	report.print(cmd.OutOrStdout(), c)
	return nil
}

func (f *shardFlags) write(program *shard.Program) error {
	return writeOutput("out", f.out, func(w io.Writer) error {
		_, err := w.Write(program.JSON())
		return err
	})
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
