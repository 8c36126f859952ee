package cli

import (
	"cmp"
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/sim/trace"
	"github.com/motley-scheduler/motley/internal/units"
)

const inspectHelp = `Shows what Motley understands of FILE, which it recognises by content. - is standard input. FILE is one of:

  a model    a Hugging Face config.json, its folder or its name, a list of layers, or a built-in name
  a cluster  slurm.conf; the output of scontrol show node, sinfo, kubectl get nodes or resourceslices,
             or nvidia-smi --query-gpu; Alibaba's or Philly's node list; Motley's YAML or CSV
  a trace    the output of sacct --parsable2; a Philly, Helios, Acme, Alibaba or Gavel log; a CSV file of jobs
  links      the output of nccl-tests, or of nvidia-smi topo -m`

type inspectFlags struct {
	cluster clusterFlags
	trace   traceFileFlags
	out     string
	json    bool
}

func inspectCommand() *cobra.Command {
	var f inspectFlags
	cmd := &cobra.Command{
		Use:   "inspect FILE",
		Short: "Show what Motley understands of a model, a cluster or a trace",
		Long:  inspectHelp,
		Example: "  motley inspect ./my-model/config.json\n" +
			"  motley inspect /etc/slurm/slurm.conf --gpu-name titan=titan-rtx --out cluster.yaml\n" +
			"  kubectl get nodes -o json | motley inspect -",
		Args: arguments(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd, args[0]) },
	}
	f.cluster.registerNames(cmd.Flags())
	f.trace.register(cmd.Flags())
	cmd.Flags().StringVar(&f.out, "out", "", "write a cluster's usable GPUs to this file, as Motley's YAML")
	cmd.Flags().BoolVar(&f.json, "json", false, "print JSON")
	return cmd
}

func (f *inspectFlags) run(cmd *cobra.Command, name string) error {
	if name == "-" {
		name = "/dev/stdin"
	}
	if err := cmp.Or(checkOutput("skipped", f.trace.skipped, name), checkOutput("out", f.out, name)); err != nil {
		return err
	}
	options, err := f.trace.options()
	if err != nil {
		return err
	}
	found, err := load.Any(name, f.cluster.names, options)
	if err != nil {
		return err
	}
	if _, isCluster := found.(*importer.Inventory); f.out != "" && !isCluster {
		return errors.New("--out writes a cluster, and " + name + " is not one; leave it out")
	}
	w := cmd.OutOrStdout()
	switch found := found.(type) {
	case *importer.Inventory:
		if err := inspectCluster(w, found, f.json); err != nil || f.out == "" {
			return err
		}
		return f.writeCluster(cmd, name, found)
	case *trace.Trace:
		return f.trace.inspect(w, found, f.json)
	case []importer.Benchmark:
		return inspectBenchmarks(w, found, f.json)
	}
	return inspectModel(w, found.(model.Model), f.json)
}

func (f *inspectFlags) writeCluster(cmd *cobra.Command, name string, inv *importer.Inventory) error {
	c, err := inv.Usable(name)
	if err != nil {
		return err
	}
	if err := writeOutput("out", f.out, c.WriteYAML); err != nil {
		return err
	}
	say(cmd.ErrOrStderr(), "Wrote %s. Correct it where you know better, and give it as --cluster.", f.out)
	return nil
}

type modelJSON struct {
	Kind   string      `json:"kind"`
	Name   string      `json:"name"`
	Family string      `json:"model_type,omitempty"`
	Params int         `json:"params"`
	Active int         `json:"active_params"`
	Shape  model.Shape `json:"shape,omitzero"`
	Caveat string      `json:"caveat,omitempty"`
}

func inspectModel(w io.Writer, m model.Model, asJSON bool) error {
	if asJSON {
		return printJSON(w, modelJSON{"model", m.Name, m.Family, m.Params(), m.ActiveParams(), m.Shape, m.Caveat})
	}
	say(w, "Model       %s%s", m.Name, bracketed(m.Family))
	say(w, "Parameters  %d (%s)", m.Params(), units.Count(float64(m.Params())))
	if s := m.Shape; s.Experts.Count > 0 {
		say(w, "Active      %d (%s), with %d of %d experts a token", m.ActiveParams(), units.Count(float64(m.ActiveParams())), s.Experts.PerToken, s.Experts.Count)
	}
	if s := m.Shape; s.Layers > 0 {
		say(w, "Shape       %d blocks, %d wide, with %d heads of %d and %d key-value heads", s.Layers, s.Hidden, s.Heads, s.HeadDim, s.KVHeads)
	}
	seqLen := m.DefaultSeqLen()
	say(w, "Forward     %.3g FLOPs for a sample of %s", m.FLOPs(seqLen)*float64(seqLen), units.Plural(seqLen, "token"))
	if m.Caveat != "" {
		say(w, "Caveat      %s", m.Caveat)
	}
	var rows [][]any
	for _, layer := range m.Kinds {
		copies, name := 0, layer.Name
		for _, kind := range m.Order {
			if m.Kinds[kind] == layer {
				copies++
			}
		}
		if layer.Tied > 0 {
			name += ", tied to the embedding"
		}
		rows = append(rows, []any{copies, name, layer.Params})
	}
	say(w, "")
	printTable(w, []string{">Count", "Layer", ">Parameters in each"}, rows)
	return nil
}

func bracketed(text string) string {
	if text == "" {
		return ""
	}
	return " (" + text + ")"
}
