package plan

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// threeTypes has 256 each of H100, A100-80 and A100-40, with this network on every node.
func threeTypes(gbit float64) *cluster.Cluster {
	c := inline("256xh100,256xa100-80,256xa100-40")
	for i := range c.Nodes {
		c.Nodes[i].Network = gbit * 1e9 / 8
	}
	return c
}

// gainOverH100s is how much faster the best plan is than the best on H100s alone.
func gainOverH100s(plans []Candidate) float64 {
	at := slices.IndexFunc(plans, func(c Candidate) bool { return len(c.Hardware.Nodes) == 1 && c.FullestGPU().Generation == "hopper" })
	return float64(plans[at].Step / plans[0].Step)
}

func BenchmarkLlama70BOnThreeTypes(b *testing.B) {
	for _, gbit := range []float64{100, 1600} {
		for _, shape := range [][2]int{{4096, 1024}, {8192, 2048}} {
			b.Run(fmt.Sprintf("%.0fGbit-%dx%d", gbit, shape[1], shape[0]), func(b *testing.B) {
				b.ReportAllocs()
				c, search := threeTypes(gbit), Search{Workload: workload("llama-3-70b", shape[0], shape[1])}
				for b.Loop() {
					b.ReportMetric(gainOverH100s(search.Scaling(c).Plans), "x-h100s")
				}
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				b.ReportMetric(float64(stats.Sys)/1e6, "process-MB")
			})
		}
	}
}

// everyCell is the search that Crius prunes: every split of every stage of every Cell.
func (s *searcher) everyCell(h cost.Hardware) (winner Candidate) {
	for _, c := range s.cells(h) {
		winner.consider(s.searchCell(c, s.tensorDegrees(c)))
	}
	return winner
}

func BenchmarkCellGuidedSearch(b *testing.B) {
	var guidedTime, fullTime time.Duration
	var cases, ofFull, ofDefault float64
	worst := 1.0
	for _, name := range []string{"gpt2-large", "llama-2-7b", "llama-2-13b", "llama-3-70b"} {
		for _, text := range []string{"8xa100", "16xa100", "32xa100", "16xa40", "32xa40", "32xh100"} {
			c := inline(text)
			s := Search{Workload: workload(name, 1024, 256)}.start(c)
			h := s.pools[0].layouts(c.GPUs(), false)[0]
			start := b.Elapsed()
			guided := s.cellGuided(h)
			middle := b.Elapsed()
			if full := s.everyCell(h); full.Fits() {
				guidedTime, fullTime, cases = guidedTime+middle-start, fullTime+b.Elapsed()-middle, cases+1
				kept := 0.0
				if guided.Fits() {
					kept = float64(full.Step / guided.Step)
				}
				ofFull, worst = ofFull+kept, min(worst, kept)
				ofDefault += kept * float64(s.best(h).Step/full.Step)
			}
		}
	}
	b.ReportMetric(cases, "cases")
	b.ReportMetric(100*ofFull/cases, "%speed-kept")
	b.ReportMetric(100*worst, "%speed-kept-worst")
	b.ReportMetric(100*ofDefault/cases, "%of-default-search")
	b.ReportMetric(float64(fullTime)/float64(guidedTime), "x-less-time")
}
