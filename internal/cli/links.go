package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

type benchmarksJSON struct {
	Kind string          `json:"kind"`
	Runs []benchmarkJSON `json:"runs"`
}

type benchmarkJSON struct {
	Collective string        `json:"collective,omitempty"`
	GPUType    string        `json:"gpu_type,omitempty"`
	Ranks      int           `json:"ranks,omitempty"`
	Nodes      int           `json:"nodes,omitempty"`
	Sizes      int           `json:"sizes"`
	Latency    units.Seconds `json:"latency_s,omitempty"`
	Bus        float64       `json:"bus_gb_s,omitempty"`
	Largest    float64       `json:"largest_bytes"`
	LargestBus float64       `json:"largest_bus_gb_s"`
}

func describeBenchmark(b importer.Benchmark) benchmarkJSON {
	line := calibrate.FitLine(b.Timings)
	return benchmarkJSON{b.Collective, b.GPU, b.Ranks, b.Nodes, len(b.Timings), line.Latency, line.Bus / 1e9, line.Largest.Bytes, line.Largest.Bus / 1e9}
}

func inspectBenchmarks(w io.Writer, benchmarks []importer.Benchmark, asJSON bool) error {
	d := benchmarksJSON{Kind: "nccl-tests"}
	for _, b := range benchmarks {
		d.Runs = append(d.Runs, describeBenchmark(b))
	}
	if asJSON {
		return printJSON(w, d)
	}
	printBenchmarks(w, d.Runs)
	say(w, "\nThese are measured by nccl-tests. motley calibrate FILE --out profile.json puts them in a profile.")
	return nil
}

func printBenchmarks(w io.Writer, runs []benchmarkJSON) {
	stated := func(format string, x float64) string {
		if x == 0 {
			return "?"
		}
		return fmt.Sprintf(format, x)
	}
	rows := make([][]any, len(runs))
	for i, r := range runs {
		rows[i] = []any{
			cmp.Or(strings.ReplaceAll(r.Collective, "_", "-"), "?"), cmp.Or(r.GPUType, "?"), stated("%.0f", float64(r.Ranks)), stated("%.0f", float64(r.Nodes)), r.Sizes,
			stated("%.0f µs", float64(r.Latency)*1e6), stated("%.4g GB/s", r.Bus), fmt.Sprintf("%.2f GB/s at %s", r.LargestBus, units.Bytes(r.Largest)),
		}
	}
	printTable(w, []string{"Collective", "GPU", ">Ranks", ">Nodes", ">Sizes", ">Latency", ">Fitted busbw", ">Largest size"}, rows)
}

// calibrateLinks fits runs within a node first, since those across nodes rest on them, and all-reduces last, since training does most of those.
func calibrateLinks(path string, benchmarks []importer.Benchmark, c *cluster.Cluster, names cluster.Names, profile *cost.Profile) (used []benchmarkJSON, err error) {
	type fit struct {
		importer.Benchmark
		kind  cost.Collective
		nodes cost.Nodes
	}
	var fits []fit
	for _, b := range benchmarks {
		place, kind := input.Place{File: path, Line: b.Line}, slices.Index(cost.CollectiveNames[:], b.Collective)
		nodes, err := benchmarkNodes(place, b, c, names, slices.Concat(cluster.Builtin(), profile.GPUs()))
		switch {
		case kind < 0:
			err = place.Refuse("this is not a run of a collective that training uses", "run all_reduce_perf")
		case calibrate.FitLine(b.Timings).Rate == 0:
			err = place.Refuse("its messages are too small to show a link's rate", "run it with -b 8 -e 8G -f 2")
		}
		if err != nil {
			return nil, err
		}
		fits = append(fits, fit{b, cost.Collective(kind), nodes})
	}
	slices.SortStableFunc(fits, func(a, b fit) int {
		return cmp.Or(cmp.Compare(a.nodes.Count, b.nodes.Count), cmp.Compare(b.kind, a.kind), cmp.Compare(a.nodes.GPUs, b.nodes.GPUs))
	})
	for _, f := range fits {
		calibrate.FitLinks(profile, f.kind, f.nodes, calibrate.FitLine(f.Timings))
		f.GPU, f.Nodes, f.Ranks = f.nodes.GPU.Name, f.nodes.Count, f.nodes.Count*f.nodes.GPUs
		used = append(used, describeBenchmark(f.Benchmark))
	}
	return used, nil
}

// benchmarkNodes finds what a run was made on: from its list of devices, and for what that does not say, from the cluster.
func benchmarkNodes(place input.Place, b importer.Benchmark, c *cluster.Cluster, names cluster.Names, catalog cluster.Catalog) (cost.Nodes, error) {
	const fix = "say what it ran on, as in --cluster 16xh100"
	nodes := cost.Nodes{Count: b.Nodes}
	if c != nil {
		catalog = slices.Concat(c.Types, catalog)
	}
	nodes.GPU = importer.Identify(importer.Node{GPUs: []importer.GPUs{{Name: b.GPU}}}, catalog, names)[0].Type
	if !nodes.GPU.HasFigures() && c != nil && len(c.Types) == 1 {
		nodes.GPU = c.Types[0]
	}
	switch {
	case !nodes.GPU.HasFigures() && b.GPU != "":
		return nodes, place.Refuse("the catalog has no GPU named "+input.Quote(b.GPU), "say which it is, as in "+importer.Mapping(b.GPU, "h100"))
	case !nodes.GPU.HasFigures():
		return nodes, place.Refuse("it does not name one type of GPU", fix)
	case b.Nodes > 0:
		nodes.GPUs = (b.Ranks + b.Nodes - 1) / b.Nodes
	case c == nil || c.TypeNamed(nodes.GPU.Name) < 0:
		return nodes, place.Refuse("it does not say how many nodes it ran on", fix)
	default:
		kind := c.TypeNamed(nodes.GPU.Name)
		ranks := cmp.Or(b.Ranks, c.Capacity()[kind])
		nodes.GPUs = min(ranks, c.Nodes[slices.IndexFunc(c.Nodes, func(n cluster.Node) bool { return n.Type == kind })].GPUs)
		nodes.Count = (ranks + nodes.GPUs - 1) / nodes.GPUs
	}
	nodes.Network = cluster.DefaultNetwork
	if nodes.Count*nodes.GPUs < 2 {
		return nodes, place.Refuse("it ran on one GPU, so it measures no link", "run it on all of a node's GPUs, as with -g 8")
	}
	return nodes, nil
}

func printLinks(w io.Writer, used []benchmarkJSON, profile *cost.Profile) {
	printBenchmarks(w, used)
	say(w, "")
	var shown []string
	for _, run := range used {
		if slices.Contains(shown, run.GPUType) {
			continue
		}
		shown = append(shown, run.GPUType)
		if rate := profile.Links[run.GPUType].Inside; rate > 0 {
			say(w, "%s: %.4g GB/s between the GPUs of a node", run.GPUType, rate/1e9)
		}
		if rate := profile.Links[run.GPUType].Network; rate > 0 {
			say(w, "%s: %.4g Gbit/s between nodes, for each GPU of a node", run.GPUType, rate/cluster.Gbit)
		}
	}
}
