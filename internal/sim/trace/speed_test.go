package trace_test

import (
	"fmt"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/sim/trace"
	"github.com/motley-scheduler/motley/internal/units"
)

// BenchmarkPhilly replays October 2017 under the default policy, once and ten times over.
func BenchmarkPhilly(b *testing.B) {
	for _, run := range []struct {
		months  int
		cluster string
	}{{1, "own"}, {1, "made-up"}, {1, "400xv100"}, {10, "own"}, {10, "made-up"}} {
		for _, jobs := range []string{"elastic", "rigid"} {
			b.Run(fmt.Sprintf("months=%d/cluster=%s/jobs=%s", run.months, run.cluster, jobs), func(b *testing.B) {
				peak, cpu := watchMemory(b), cpuTime()
				var figures sim.Figures
				for b.Loop() {
					figures = replayPhilly(b, run.months, run.cluster, jobs == "rigid")
				}
				b.ReportMetric((cpuTime()-cpu).Seconds()/float64(b.N), "cpu-s")
				b.ReportMetric(peak()/1e6, "peak-MB")
				b.ReportMetric(float64(figures.AvgJCT), "avg-jct-s")
				b.ReportMetric(float64(figures.Decisions), "decisions")
				b.ReportMetric(float64(figures.Restarts), "restarts")
			})
		}
	}
}

func replayPhilly(b *testing.B, months int, clusterName string, rigid bool) sim.Figures {
	t, err := load.Trace(reference.Path(b, "data", "traces", "philly", "philly_2017-10.csv"), load.TraceOptions{})
	if err != nil {
		b.Fatal(err)
	}
	month := slices.Clone(t.Jobs)
	for i := 1; i < months; i++ {
		for _, job := range month {
			job.Submit += units.Seconds(i * 31 * 86400)
			t.Jobs = append(t.Jobs, job)
		}
	}
	var c *cluster.Cluster
	switch clusterName {
	case "made-up":
		c, _, err = t.Cluster(nil)
	case "own":
		inv, failed := load.Inventory(reference.Path(b, "data", "traces", "philly", "cluster_machine_list"), nil)
		if err = failed; err == nil {
			c, err = inv.Usable(clusterName)
		}
	default:
		c, err = cluster.ReadInline(clusterName)
	}
	if err != nil {
		b.Fatal(err)
	}
	assumed := trace.DefaultAssumptions
	assumed.Rigid = rigid
	replay, err := t.Replay(trace.Target{Cluster: c}, assumed)
	if err != nil {
		b.Fatal(err)
	}
	p, _ := policy.New(policy.Default, sched.Settings{})
	schedule, err := sim.Run(b.Context(), replay.Scenario, p, sim.Options{HideLengths: true, ShortenQueues: true})
	if err != nil {
		b.Fatal(err)
	}
	return schedule.Figures()
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// watchMemory samples what the Go runtime has in use, and returns a function that stops it and gives the most.
func watchMemory(b *testing.B) (peak func() float64) {
	debug.FreeOSMemory()
	stop, result := make(chan struct{}), make(chan float64, 1)
	go func() {
		samples, most := []metrics.Sample{{Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}, uint64(0)
		for {
			metrics.Read(samples)
			most = max(most, samples[0].Value.Uint64()-samples[1].Value.Uint64())
			select {
			case <-time.After(50 * time.Millisecond): //nolint:forbidigo // a benchmark may have a clock
				continue
			case <-stop:
			case <-b.Context().Done():
			}
			result <- float64(most)
			return
		}
	}()
	return func() float64 { close(stop); return <-result }
}
