package calibrate

import (
	"math"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/units"
)

type linkRun struct {
	file, gpu   string
	kind        cost.Collective
	nodes, each int
	within      float64 // the most that a prediction for 1 GiB or more may be off
}

// checkLinks fits the runs in order, and then has the one profile predict them all.
func checkLinks(t *testing.T, textOf func(name string) string, runs ...linkRun) {
	t.Helper()
	profile, timings, hardware := (*cost.Profile)(nil).Clone(), map[string][]importer.Timing{}, map[string]cost.Nodes{}
	for _, run := range runs {
		read, err := importer.ReadBenchmarks(input.NewFile(run.file, textOf(run.file)))
		if err != nil {
			t.Fatal(err)
		}
		gpu, _ := cluster.Builtin().Find(run.gpu)
		timings[run.file], hardware[run.file] = read[0].Timings, cost.Nodes{GPU: gpu, Count: run.nodes, GPUs: run.each, Network: cluster.DefaultNetwork}
		FitLinks(profile, run.kind, hardware[run.file], FitLine(read[0].Timings))
	}
	for _, run := range runs {
		on := cost.Hardware{Nodes: []cost.Nodes{hardware[run.file]}}
		startUp := profile.Collective(run.kind, on, 1) // that of training, where ranks do not arrive together
		for _, measured := range timings[run.file] {
			if measured.Bytes < 1<<30 {
				continue
			}
			predicted := profile.Collective(run.kind, on, measured.Bytes)
			off := float64(predicted-startUp)/measured.Seconds - 1
			t.Logf("%s: %v: %+.1f%%, or %+.1f%% without start-up", run.file, units.Bytes(measured.Bytes), 100*(float64(predicted)/measured.Seconds-1), 100*off)
			if math.Abs(off) > run.within {
				t.Errorf("%s: %.0f bytes took %v s, and are predicted to take %v", run.file, measured.Bytes, measured.Seconds, predicted)
			}
		}
	}
}

func TestFittedLinksPredictTheRunsWithinAndAcrossNodes(t *testing.T) {
	checkLinks(t, func(name string) string {
		text, err := os.ReadFile("../../cluster/importer/testdata/" + name)
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}, linkRun{"nccl_one_node.txt", "a100", cost.AllReduce, 1, 4, 0.01}, linkRun{"nccl_two_nodes.txt", "a100", cost.AllReduce, 2, 4, 0.01})
}

func TestFittedLinksPredictRealRuns(t *testing.T) {
	for _, run := range []linkRun{
		{"allreduce_1node_8xa100.txt", "a100-40", cost.AllReduce, 1, 8, 0.06},
		{"allgather_1node_8xa100.txt", "a100-40", cost.AllGather, 1, 8, 0.06},
		{"reducescatter_1node_8xa100.txt", "a100-40", cost.ReduceScatter, 1, 8, 0.06},
		{"allreduce_2nodes_16xh100_ib.txt", "h100", cost.AllReduce, 2, 8, 0.06},
		{"allreduce_2nodes_16xh100_efa_mpirun.txt", "h100", cost.AllReduce, 2, 8, 0.2}, // its rate is still rising at its largest size
	} {
		checkLinks(t, func(name string) string { return reference.Text(t, "data", "clusters", "nccl", name) }, run)
	}
}

func TestAnyRateIsMatched(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kind := cost.Collective(rapid.IntRange(0, len(cost.CollectiveNames)-1).Draw(t, "kind"))
		nodes := cost.Nodes{GPU: rapid.SampledFrom(cluster.Builtin()).Draw(t, "gpu"), Count: rapid.IntRange(1, 9).Draw(t, "nodes"), Network: cluster.DefaultNetwork}
		nodes.GPUs = rapid.IntRange(max(1, 3-nodes.Count), 8).Draw(t, "each")
		ranks, rate := float64(nodes.Count*nodes.GPUs), rapid.Float64Range(1e8, 5e11).Draw(t, "rate")
		share := (ranks - 1) / ranks
		bus := rate * []float64{2 * share, share, share, share, 1}[kind]

		profile, hardware := (*cost.Profile)(nil).Clone(), cost.Hardware{Nodes: []cost.Nodes{nodes}}
		FitLinks(profile, kind, nodes, Line{Rate: rate, Bus: bus})
		const bytes = 1 << 36
		if got := bytes / float64(profile.Collective(kind, hardware, bytes)); math.Abs(got/rate-1) > 0.02 {
			t.Fatalf("the rate is %g with %+v", got, profile.Links)
		}
	})
}
