package control

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/estimate/length"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/store"
)

func TestAChangeOfNodesKeepsWhatWasLearnedAndReplansBesideTheLoop(t *testing.T) {
	w := newWorld(t, "motley", 1)
	for range 5 {
		w.until("it succeeds", w.is(w.submit(fake.Trains, "steps: 20"), succeeded))
	}
	unseen := length.Job{Unit: 1}
	learned := w.service.present().Lengths.Left(unseen)
	if prior := new(length.Model).Left(unseen); learned > prior/10 {
		t.Fatalf("after five short jobs it expects %.0f s, and before them %.0f s", learned, prior)
	}
	id := w.submit(fake.Trains, "gpus: 1-4, steps: 100000")
	w.run(10, 1)
	before := must(w.service.task(id)).menu
	learned = w.service.present().Lengths.Left(unseen)

	w.Rebuild(withV100s(nodesOf(1, 4), 1))
	w.pass()
	if present := w.service.present(); must(w.service.task(id)).menu != before || present.Lengths.Left(unseen) > 2*learned {
		t.Errorf("the pass that saw the nodes replanned the job, or now expects %.0f s, not %.0f s", present.Lengths.Left(unseen), learned)
	}
	w.until("it has grown", w.runsOn(id, 4))
}

func TestAMenuOutlastsTheLastNodeOfAType(t *testing.T) {
	w := newWorld(t, "motley", 1)
	w.Rebuild(withV100s(nodesOf(1), 1))
	w.run(2, 1)
	for range 2 {
		w.submit(fake.Plain, "steps: 5")
	}
	onA100, anywhere := w.submit(fake.Plain, "steps: 5, gpu_types: [a100]"), w.submit(fake.Plain, "steps: 5")
	w.Rebuild(withV100s(nodesOf(), 2))
	w.until("the job that takes any type succeeds", w.is(anywhere, succeeded))
	if standing := w.service.View().Standings[onA100]; w.starts(onA100) > 0 || standing.Reason.Cause != job.Unfit {
		t.Errorf("the job for A100s started %d times, and stands as %+v", w.starts(onA100), standing)
	}
}

func TestOddSizesAndScatteredGPUsAreUsed(t *testing.T) {
	w := newWorld(t, "motley", 4, 4)
	for _, gpus := range []int{5, 7} {
		w.until("it succeeds", w.is(w.submit(fake.Trains, fmt.Sprintf("gpus: %d, steps: 5", gpus)), succeeded))
	}
	w.Limit("n0", 2)
	w.Limit("n1", 2)
	w.until("it runs on two and two", w.runsOn(w.submit(fake.Plain, "gpus: 4, steps: 50"), 4))
}

func TestAFirstResizeIsPricedAsAWarmStart(t *testing.T) {
	w := newWorld(t, "motley", 1)
	id := w.submit(fake.Trains, "steps: 1000")
	w.Freeze(w.latest(id).GangID)
	w.run(40, 1) // importing PyTorch on a busy machine
	w.Say(w.latest(id).GangID, contrastive())
	w.run(1, 1)
	w.Say(w.latest(id).GangID, job.Report{Event: job.Ready, Steps: 1000})
	w.run(1, 1)
	if restart := w.service.present().Jobs[0].Restart; restart > 2 || w.job(id).Start < 40 {
		t.Errorf("after a start of %s, a move is taken to cost %s", w.job(id).Start, restart)
	}
}

// Each job has a batch of its own, so that none shares a menu. The figure is the longest pass until all have new ones.
func BenchmarkAddingANodeTo1000ModelledJobs(b *testing.B) {
	nodes := slices.Repeat([]int{8}, 16)
	workers := fake.New(nodesOf(nodes...))
	config := Config{
		NewPolicy: func() sched.Policy { return must(policy.New(policy.Default, sched.Settings{})) },
		Store:     must(store.Open(b.TempDir())), Backend: workers, Clock: workers.Now, OnEvent: func(Event) {},
	}
	defer config.Store.Close()
	s := must(NewService(config))
	for i := range 1000 {
		name := []string{"gpt2-xl", "llama-2-7b", "llama-3-8b", "llama-2-13b"}[i%4]
		spec := modelledSpec(fake.Trains, name, fmt.Sprintf("batch: %d, gpus: 1-32, plans: all, precision: bf16, steps: 100000", 64+8*(i/4)))
		must(s.Submit(job.NewRecord(spec, "ada", workers.Now()), ""))
	}
	for range 30 {
		workers.Tick(1)
		s.pass()
	}
	var longest time.Duration
	for b.Loop() {
		nodes = append(nodes, 8)
		workers.Rebuild(nodesOf(nodes...))
		for first := true; first || s.loop.menus.answers != nil; first = false {
			began := time.Now()
			s.pass()
			longest = max(longest, time.Since(began))
			time.Sleep(pollEvery)
		}
	}
	b.ReportMetric(float64(longest.Microseconds())/1000, "ms-longest-pass")
}
