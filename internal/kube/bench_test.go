//go:build linux

package kube_test

import (
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/motley-scheduler/motley/internal/backend/kubernetes"
	"github.com/motley-scheduler/motley/internal/kube"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// BenchmarkScale creates 2,000 TrainingJobs in a burst on 500 Nodes, and then one at a time. The servers are real, and the pods hollow.
func BenchmarkScale(b *testing.B) {
	const nodes, burst, singles, mostMB = 500, 2000, 20, 500
	needChart(b)
	numbers := make([]int, burst)
	for i := range numbers {
		numbers[i] = i
	}
	must(0, kubernetes.Each(numbers[:nodes], func(i int) error {
		addNode(fmt.Sprint("node-", i), "chart", []string{"NVIDIA-A100-SXM4-80GB", "NVIDIA-H100-80GB-HBM3", "NVIDIA-L40S"}[i%3], 8)
		return nil
	}))
	eventually(b, "the nodes are seen", func() bool { return len(ask[api.Nodes]("/nodes").Nodes) >= nodes })
	sh(b, `kubectl patch podtemplate motley -n research -p '{"template": {"spec": {"containers": [{"name": "workers", "image": "`+hollowImage+`"}]}}}'`)
	for b.Loop() {
		times, before := watchBinding(b), len(calls())
		began := time.Now()
		must(0, kubernetes.Each(numbers, func(i int) error { return times.create(i) }))
		waits := times.await(b, numbers)
		b.ReportMetric(time.Since(began).Seconds(), "burst-s")
		b.ReportMetric(waits[burst/2].Seconds(), "burst-p50-s")
		b.ReportMetric(waits[burst*99/100].Seconds(), "burst-p99-s")
		settle(b, 10*time.Second)
		made := calls()[before:]
		b.ReportMetric(float64(len(made))/burst, "calls/job")
		b.Log(tally(made))

		waits = nil
		for i := range singles {
			must(0, times.create(burst+i))
			waits = append(waits, times.await(b, []int{burst + i})...)
		}
		slices.Sort(waits)
		b.ReportMetric(waits[singles/2].Seconds(), "single-p50-s")

		settle(b, 10*time.Second)
		before = len(writes())
		time.Sleep(time.Minute)
		more := writes()[before:]
		b.ReportMetric(float64(len(more)), "settled-writes/min")
		if len(more) > 0 {
			b.Errorf("a settled cluster caused the writes %s", tally(more))
		}
		peak := leadersPeakMB()
		b.ReportMetric(peak, "peak-MB")
		if peak > mostMB {
			b.Errorf("the controller's memory reached %.0f MB", peak)
		}
	}
}

// timetable has, by name, when each job's creation was asked for, and when each of its pods was seen bound.
type timetable struct {
	sync.Mutex
	created map[string]time.Time
	bound   map[string]map[string]time.Time
}

func watchBinding(b *testing.B) *timetable {
	t := &timetable{created: map[string]time.Time{}, bound: map[string]map[string]time.Time{}}
	pods := startCache(b.Context(), cache.Options{DefaultNamespaces: map[string]cache.Config{queue: {}}})
	must(0, kubernetes.Watch(b.Context(), pods, &corev1.Pod{}, func(p *corev1.Pod, _ bool) {
		t.Lock()
		defer t.Unlock()
		if bound := t.bound[p.OwnerReferences[0].Name]; p.Spec.NodeName != "" && bound[p.Name].IsZero() {
			bound[p.Name] = time.Now()
		}
	}))
	return t
}

// scaleJob returns one of a mix that fills three quarters of the GPUs. One job in a hundred spans two nodes.
func scaleJob(i int) (j *kube.TrainingJob, pods int) {
	gpus := []int{1, 1, 1, 1, 1, 1, 1, 1, 2, 4}[i%10]
	if i%100 == 50 {
		gpus = 16
	}
	return newJob(fmt.Sprint("job-", i), fmt.Sprintf(`{"command": "python3 train.py", "gpus": %d}`, gpus)), (gpus + 7) / 8
}

func (t *timetable) create(i int) error {
	j, _ := scaleJob(i)
	t.Lock()
	t.created[j.Name], t.bound[j.Name] = time.Now(), map[string]time.Time{}
	t.Unlock()
	return admin.Create(context.Background(), j, client.FieldValidation("Strict"))
}

// await returns how long each of some jobs took to have its pods bound, shortest first.
func (t *timetable) await(b *testing.B, numbers []int) (waits []time.Duration) {
	for _, i := range numbers {
		j, pods := scaleJob(i)
		eventually(b, j.Name+" is bound", func() bool {
			t.Lock()
			defer t.Unlock()
			bound := slices.Collect(maps.Values(t.bound[j.Name]))
			if len(bound) >= pods {
				waits = append(waits, slices.MaxFunc(bound, time.Time.Compare).Sub(t.created[j.Name]))
			}
			return len(bound) >= pods
		})
	}
	slices.Sort(waits)
	return waits
}

func tally(made []call) string {
	counts := map[string]int{}
	for _, c := range made {
		counts[c.Verb+" "+c.ObjectRef.Resource]++
	}
	return fmt.Sprint(counts)
}

func leadersPeakMB() float64 {
	uid := leader().UID
	process := machines.processes(func(p *corev1.Pod) bool { return p.UID == uid })[0]
	peak := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindStringSubmatch(read(fmt.Sprintf("/proc/%d/status", process.Pid)))
	return must(strconv.ParseFloat(peak[1], 64)) * 1024 / 1e6
}
