package cli

import (
	"cmp"
	"fmt"
	"io"

	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/units"
)

type clusterJSON struct {
	Kind     string         `json:"kind"`
	Format   string         `json:"format"`
	GPUs     int            `json:"gpus"`
	Usable   int            `json:"usable_gpus"`
	Slices   int            `json:"mig_slices"`
	Nodes    int            `json:"nodes"`
	GPUNodes int            `json:"gpu_nodes"`
	Types    []gpuGroupJSON `json:"gpu_types"`
	Unusable []unusableJSON `json:"unusable_nodes,omitempty"`
	Notes    []string       `json:"notes,omitempty"`
}

type gpuGroupJSON struct {
	GPUType  string   `json:"gpu_type"`
	SiteName string   `json:"site_name"`
	Known    bool     `json:"known"`
	Could    []string `json:"could_be,omitempty"`
	Form     string   `json:"form"`
	GPUs     int      `json:"gpus"`
	Usable   int      `json:"usable_gpus"`
	Slices   int      `json:"mig_slices,omitempty"`
	Nodes    int      `json:"nodes"`
	Memory   float64  `json:"memory_gib,omitempty"`
	LeftOut  string   `json:"why_left_out,omitempty"`
}

type unusableJSON struct {
	Node  string `json:"node"`
	State string `json:"state"`
}

func describeInventory(inv *importer.Inventory) clusterJSON {
	d := clusterJSON{
		Kind: "cluster", Format: inv.Format, GPUs: inv.GPUs(), Usable: inv.Cluster.GPUs(),
		Nodes: inv.Nodes, GPUNodes: inv.GPUNodes, Types: []gpuGroupJSON{}, Notes: inv.Cluster.Notes,
	}
	for _, g := range inv.Groups {
		group := gpuGroupJSON{
			GPUType: g.Type.Name, SiteName: g.Label, Known: g.Type.HasFigures(), Could: g.Could, Form: cmp.Or(string(g.Form), "whole"),
			Usable: g.Usable, Nodes: g.Nodes, Memory: g.Type.Memory.InGiB(), LeftOut: g.LeftOut,
		}
		if g.Form == importer.MIG {
			group.Slices, d.Slices = g.Count, d.Slices+g.Count
		} else {
			group.GPUs = g.Count
		}
		d.Types = append(d.Types, group)
	}
	for _, node := range inv.Unusable {
		d.Unusable = append(d.Unusable, unusableJSON{node.Name, node.Unusable})
	}
	return d
}

func inspectCluster(w io.Writer, inv *importer.Inventory, asJSON bool) error {
	d := describeInventory(inv)
	if asJSON {
		return printJSON(w, d)
	}
	summary := units.Plural(d.GPUs, "GPU")
	if d.Usable < d.GPUs {
		summary += fmt.Sprintf(", %d usable,", d.Usable)
	}
	if d.Slices > 0 {
		summary += " and " + units.Plural(d.Slices, "MIG slice")
	}
	summary += " on "
	if d.GPUNodes < d.Nodes {
		summary += fmt.Sprintf("%d of ", d.GPUNodes)
	}
	summary += units.Plural(d.Nodes, "node")
	if d.Usable > 0 {
		summary += describeNetwork(inv.Cluster)
	}
	say(w, "Cluster  %s\nRead as  %s", summary, d.Format)
	if len(inv.Groups) > 0 {
		say(w, "")
		printGroups(w, inv.Groups)
	}
	for i, note := range d.Notes {
		if i == 0 {
			say(w, "")
		}
		say(w, "%s.", note)
	}
	return nil
}

func printGroups(w io.Writer, groups []importer.Group) {
	rows := make([][]any, len(groups))
	for i, g := range groups {
		name, own, memory, peak, link := "unknown", g.Label, "", "", ""
		if g.Type.HasFigures() {
			name, peak, link = g.Type.Name, fmt.Sprintf("%.4g", cmp.Or(g.Type.FP16, g.Type.FP32)/1e12), fmt.Sprintf("%.4g", g.Type.LinkBandwidth/1e9)
		}
		switch {
		case g.Form != importer.Whole && !g.Type.HasFigures():
			name = string(g.Form)
		case g.Form != importer.Whole:
			name += bracketed(string(g.Form))
		case len(g.Could) > 0:
			name += bracketed("assumed")
		}
		if g.Type.Memory > 0 {
			memory = g.Type.Memory.String()
		}
		rows[i] = []any{name, own, g.Count, g.Usable, g.Nodes, memory, peak, link}
	}
	printTable(w, []string{"Type", "Named", ">Count", ">Usable", ">Nodes", ">Memory", ">Peak TFLOP/s", ">Link GB/s"}, rows)
}
