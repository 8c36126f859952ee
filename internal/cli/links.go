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

func describeBenchmarks(benchmarks []importer.Benchmark) (runs []benchmarkJSON) {
	for _, b := range benchmarks {
		line := calibrate.FitLine(b.Timings)
		runs = append(runs, benchmarkJSON{b.Collective, b.GPU, b.Ranks, b.Nodes, len(b.Timings), line.Latency, line.Bus / 1e9, line.Largest.Bytes, line.Largest.Bus / 1e9})
	}
	return runs
}

func inspectBenchmarks(w io.Writer, benchmarks []importer.Benchmark, asJSON bool) error {
	d := benchmarksJSON{"nccl-tests", describeBenchmarks(benchmarks)}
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
