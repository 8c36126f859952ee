package runs

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/estimate/calibrate"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/units"
)

func rowsOf(tb testing.TB, folder, name, column string) []input.Row {
	return slices.Collect(input.NewFile(name, reference.Text(tb, "data", folder, name)).Rows([]string{column}, nil))
}

func whole(row input.Row, column string) int { return row.Get(column).Int(0, 0, 1<<40) }

// rubickWorkloads widens each model's MLP until it has the stated parameters, which its notes trust over its shape.
func rubickWorkloads(tb testing.TB) map[string]cost.Workload {
	workloads := map[string]cost.Workload{}
	for _, row := range rowsOf(tb, "rubick", "models.csv", "model") {
		hidden, layers := whole(row, "hidden"), whole(row, "layers")
		s := model.Shape{Layers: layers, Hidden: hidden, Heads: hidden / 64, KVHeads: hidden / 64, HeadDim: 64, Vocab: 1}
		s.FFN = (whole(row, "params")/layers - 4*hidden*hidden) / (2 * hidden)
		workloads[row.Get("model").Text("")] = cost.Workload{
			Model: model.Transformer("", s), SeqLen: whole(row, "seq_len"), GlobalBatch: whole(row, "global_batch"), FP32: true, StoredScores: true,
		}
	}
	return workloads
}

// rubickRuns takes one micro-batch a step, as none is recorded, and the 100 Gbit/s that the notes think likely.
// Memory is set aside, because it depends on that micro-batch.
func rubickRuns(tb testing.TB) (names []string, runs map[string][]calibrate.Run) {
	gpu, _ := cluster.Builtin().Find("a800")
	gpu.Memory *= 1000
	workloads, runs := rubickWorkloads(tb), map[string][]calibrate.Run{}
	for _, row := range rowsOf(tb, "rubick", "iter_times.csv", "model") {
		name := row.Get("model").Text("")
		r := calibrate.Run{Workload: workloads[name], Step: units.Seconds(row.Get("iter_s").Float(0, 0, 1e9))}
		r.Plan = cost.Plan{DP: whole(row, "dp"), TP: whole(row, "tp"), PP: whole(row, "pp"), MicroBatch: r.Workload.GlobalBatch / whole(row, "dp")}
		switch row.Get("plan").Text("") {
		case "gc":
			r.Plan.Recompute = cost.Full
		case "zero_dp":
			r.Plan.ZeRO = 2
		case "zero_offload":
			r.Plan.ZeRO, r.Plan.OffloadCPUs = 2, 4
		}
		for text := range strings.SplitSeq(row.Get("placement").Text(""), "+") {
			gpus, _ := strconv.Atoi(text)
			r.Hardware.Nodes = append(r.Hardware.Nodes, cost.Nodes{GPU: gpu, Count: 1, GPUs: gpus, Network: cluster.DefaultNetwork})
		}
		if quality := row.Get("quality").Text(""); quality == "noisy" || quality == "suspect" {
			r.Weight = -1 // never fitted on, but still predicted
		}
		runs[name] = append(runs[name], r)
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, runs
}

// drawSeven takes turns among the kinds of plan, on one node and across nodes, as someone profiling a model would.
func drawSeven(runs []calibrate.Run, random *rand.Rand) (seen, rest []calibrate.Run) {
	rest = shuffled(runs, random)
	kind := func(r calibrate.Run) string {
		return fmt.Sprint(r.Plan.OffloadCPUs, r.Plan.DP == r.Plan.GPUs(), len(r.Hardware.Nodes) > 1)
	}
	for taken := map[string]int{}; len(seen) < 7; {
		at := -1
		for i, r := range rest {
			if r.Weight == 0 && (at < 0 || taken[kind(r)] < taken[kind(rest[at])]) {
				at = i
			}
		}
		taken[kind(rest[at])]++
		seen, rest = append(seen, rest[at]), slices.Delete(rest, at, at+1)
	}
	return seen, rest
}

// follow is the fit for one model's own runs, which is Rubick's setting and the live loop's.
func follow(runs []calibrate.Run) *cost.Profile {
	return calibrate.Follow(nil, runs, []string{runs[0].Hardware.Nodes[0].GPU.Name})
}

func calibrated(runs []calibrate.Run) *cost.Profile {
	profile, _, _ := calibrate.Calibrate(nil, runs)
	return profile
}

func rubickErrors(tb testing.TB, draws int, fit func([]calibrate.Run) *cost.Profile) (all float64, byModel map[string]float64) {
	names, runs := rubickRuns(tb)
	random, byModel := rand.New(rand.NewPCG(1, 1)), map[string]float64{}
	var pooled []float64
	for _, name := range names {
		var own []float64
		for range draws {
			seen, rest := drawSeven(runs[name], random)
			time, _ := ratios(rest, fit(seen))
			own = append(own, time...)
		}
		byModel[name], pooled = percentOff(own), append(pooled, own...)
	}
	return percentOff(pooled), byModel
}

// The median should be within the worst error that Rubick's artifact reports for its own model, fitted on up to seven runs.
func TestSevenRunsOfAModelPredictItsOthers(t *testing.T) {
	for name, fit := range map[string]func([]calibrate.Run) *cost.Profile{"calibrate": calibrated, "the online fit": follow} {
		if all, byModel := rubickErrors(t, 4, fit); all > 10.4 {
			t.Errorf("after %s the median error is %.1f%%: %v", name, all, byModel)
		}
	}
}

func BenchmarkRubick(b *testing.B) {
	for _, f := range []struct {
		name string
		fit  func([]calibrate.Run) *cost.Profile
	}{{"calibrate", calibrated}, {"online", follow}, {"defaults", func([]calibrate.Run) *cost.Profile { return nil }}} {
		b.Run(f.name, func(b *testing.B) {
			all, byModel := rubickErrors(b, 10, f.fit)
			b.ReportMetric(all, "%error")
			for name, percent := range byModel {
				b.ReportMetric(percent, "%error-"+name)
			}
		})
	}
}

// wideResNet lists the bottleneck blocks of a ResNet-50 on 224-pixel images.
func wideResNet(channels, widen int) model.Model {
	var text strings.Builder
	layer := func(params, pixels, kept, out int) {
		fmt.Fprintf(&text, "- {params: %d, flops: %d, activations: %d, output: %d}\n", params, 2*params*pixels, 2*kept*pixels, out*pixels)
	}
	layer(3*49*channels, 112*112, channels, channels/4)
	in := channels
	for stage, blocks := range []int{3, 4, 6, 3} {
		narrow, side := channels<<stage, 56>>stage
		for range blocks {
			params := in*narrow + 9*narrow*narrow*widen + narrow*widen*4*narrow
			if in != 4*narrow {
				params += in * 4 * narrow
			}
			layer(params, side*side, narrow*(5+widen), 4*narrow)
			in = 4 * narrow
		}
	}
	m, _ := model.Read("", input.NewFile("", "layers:\n"+text.String()))
	return m
}

// criusWorkload follows the dimensions in the data's notes. Every other block of the MoE has experts, as in GShard.
func criusWorkload(tb testing.TB, family, size string) cost.Workload {
	dimensions, ok := map[string][3]int{
		"bert 760M": {1536, 24, 16}, "bert 1.3B": {2048, 24, 32}, "bert 2.6B": {2560, 32, 32}, "bert 6.7B": {4096, 32, 32}, "bert 15B": {5120, 48, 40},
		"moe 690M": {768, 8, 16}, "moe 1.3B": {768, 16, 16}, "moe 2.4B": {1024, 16, 16}, "moe 10B": {1536, 16, 32}, "moe 27B": {2048, 16, 48},
		"wide_resnet 500M": {224, 2}, "wide_resnet 1B": {320, 2}, "wide_resnet 2B": {448, 2}, "wide_resnet 4B": {640, 2}, "wide_resnet 6.8B": {320, 16},
	}[family+" "+size]
	if !ok {
		tb.Fatalf("no dimensions for %s %s", family, size)
	}
	if family == "wide_resnet" {
		return cost.Workload{Model: wideResNet(dimensions[0], dimensions[1]), FP32: true}
	}
	hidden, w := dimensions[0], cost.Workload{SeqLen: 1024, StoredScores: true}
	s := model.Shape{Layers: dimensions[1], Hidden: hidden, Heads: dimensions[2], FFN: 4 * hidden, Vocab: 51200, Tied: true}
	if family == "moe" {
		s.Heads, s.FFN, s.Vocab = 16, 8*hidden, 32000
	}
	s.KVHeads, s.HeadDim = s.Heads, hidden/s.Heads
	w.Model = model.Transformer("", s)
	if family == "moe" {
		dense := w.Model.Kinds[1]
		s.Experts = model.Experts{Count: dimensions[2], PerToken: 2, FFN: s.FFN}
		w.Model = model.Transformer("", s)
		w.Model.Kinds = append(w.Model.Kinds, dense)
		for i := 1; i <= s.Layers; i += 2 {
			w.Model.Order[i] = len(w.Model.Kinds) - 1
		}
	}
	return w
}

// The table has the time of the plan that Alpa chose, but not the plan, so it is set against Motley's best.
func BenchmarkCriusBestPlans(b *testing.B) {
	runs, unplanned := map[string][]calibrate.Run{}, 0
	for _, row := range rowsOf(b, "crius", "iter_times_best_plan.csv", "family") {
		if !row.Get("iter_s").Present() {
			continue
		}
		family := row.Get("family").Text("")
		search := plan.Search{Workload: criusWorkload(b, family, row.Get("size").Text("")), Stack: plan.Any.Without(plan.Offload)}
		search.Workload.GlobalBatch = whole(row, "global_batch")
		gpu, _ := cluster.Builtin().Find(strings.Replace(row.Get("gpu_type").Text(""), "a100", "a100-40", 1))
		var c cluster.Cluster
		for range whole(row, "nodes") {
			c.Add("", gpu, whole(row, "gpus_per_node"), cluster.DefaultNetwork)
		}
		if plans := search.Splits(&c, c.GPUs()).Plans; len(plans) == 0 {
			unplanned++
		} else {
			step := units.Seconds(row.Get("iter_s").Float(0, 0, 1e9))
			runs[family] = append(runs[family], calibrate.Run{Workload: search.Workload, Hardware: plans[0].Hardware, Plan: plans[0].Plan, Step: step})
		}
	}
	b.ReportMetric(float64(unplanned), "runs-with-no-plan")
	for family, all := range runs {
		all = shuffled(all, rand.New(rand.NewPCG(1, 1)))
		profile, _, _ := calibrate.Calibrate(nil, all[:len(all)/2])
		b.ReportMetric(float64(len(all)), family+"-runs")
		b.ReportMetric(timeError(all, nil), family+"-%error")
		b.ReportMetric(timeError(all[len(all)/2:], profile), family+"-%error-calibrated")
	}
}
