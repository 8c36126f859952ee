package calibrate

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// FitBenchmarks changes the profile's links to agree with runs of nccl-tests, and returns the runs with what they were made on. c may be nil.
// Runs within a node go first, since those across nodes rest on them, and all-reduces last, since training does most of those.
func FitBenchmarks(path string, benchmarks []importer.Benchmark, c *cluster.Cluster, names cluster.Names, profile *cost.Profile) (used []importer.Benchmark, err error) {
	type fit struct {
		importer.Benchmark
		kind  cost.Collective
		nodes cost.Nodes
	}
	var fits []fit
	for _, b := range benchmarks {
		place := input.Place{File: path, Line: b.Line}
		kind := slices.Index(cost.CollectiveNames[:], b.Collective)
		nodes, err := benchmarkNodes(place, b, c, names, slices.Concat(cluster.Builtin(), profile.GPUs()))
		switch {
		case kind < 0:
			err = place.Refuse("this is not a run of a collective that training uses", "run all_reduce_perf")
		case FitLine(b.Timings).Rate == 0:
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
		FitLinks(profile, f.kind, f.nodes, FitLine(f.Timings))
		f.GPU = f.nodes.GPU.Name
		f.Nodes, f.Ranks = f.nodes.Count, f.nodes.Count*f.nodes.GPUs
		used = append(used, f.Benchmark)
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
