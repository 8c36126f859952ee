package slurm

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	// After something has happened, the gap between polls doubles from the least to the most.
	leastGap, mostGap = time.Second, 30 * time.Second
	nodesGap          = 5 * time.Second
	lookEvery         = 250 * time.Millisecond
	// lingering is how long an allocation that was given back has to end by itself.
	lingering units.Seconds = 10
	// keptFor is how long an ended allocation's folder stays.
	keptFor units.Seconds = 7 * 24 * 3600
)

// poll is the only goroutine that calls Slurm. One squeue covers all allocations.
func (b *Backend) poll(ctx context.Context) {
	for gap, nodesRead := leastGap, time.Now(); ctx.Err() == nil; gap = min(2*gap, mostGap) {
		b.submit(ctx)
		rested := time.After(leastGap)
		select {
		case <-ctx.Done():
		case <-time.After(gap):
		case <-b.urgent:
			b.submit(ctx)
			gap = leastGap / 2
			<-rested
		}
		queue := b.readQueue(ctx)
		b.cancelUnwanted(ctx, queue)
		if queue != nil && time.Since(nodesRead) >= nodesGap {
			if err := b.readNodes(ctx, b.nodes.partitions, queue); err != nil && ctx.Err() == nil {
				b.Logger.Warn("Slurm's nodes could not be read, so the last reading stands", "error", err)
			}
			nodesRead = time.Now()
		}
		b.sweep()
		notify(b.changed)
	}
}

// submit runs sbatch for each new request. One that fails may still have submitted, which the next squeue shows.
func (b *Backend) submit(ctx context.Context) {
	for a, args := b.nextToSubmit(); a != nil; a, args = b.nextToSubmit() {
		out, err := run(ctx, "sbatch", args...)
		b.mutex.Lock()
		if number := submittedJob.FindStringSubmatch(out); number != nil {
			a.Job, b.refusal, b.paused = number[1], "", 0
			_ = a.save() // its name finds it too
			b.Logger.Info("asked Slurm for GPUs", "slurm_job", a.Job, "job", a.Request.Job, "gpus", a.Request.GPUs())
		} else if err != nil {
			// Under a bad account every job is refused, and a long queue of them must not hammer Slurm.
			a.refusal = err.Error()
			b.refusal, b.refused, b.paused = a.refusal, time.Now(), min(mostGap, max(leastGap, 2*b.paused))
		}
		b.mutex.Unlock()
	}
}

func (b *Backend) nextToSubmit() (*allocation, []string) {
	defer b.lock()()
	for _, a := range b.allocations {
		if a.Sent || a.Ended > 0 || b.silence != nil || time.Since(b.refused) < b.paused {
			continue
		}
		a.Sent = true
		if a.save() == nil {
			return a, b.sbatchArguments(a)
		}
		a.Sent = false
	}
	return nil, nil
}

// readQueue returns nil if Slurm does not answer.
func (b *Backend) readQueue(ctx context.Context) map[string]*queued {
	asked := time.Now()
	out, err := run(ctx, "squeue", squeueArguments...)
	if ctx.Err() != nil {
		return nil
	}
	defer b.lock()()
	if err != nil && b.silence == nil && b.nodes != nil {
		b.Logger.Warn("Slurm does not answer; jobs carry on in the allocations that are held", "error", err)
	} else if err == nil && b.silence != nil {
		b.Logger.Info("Slurm answers again")
	}
	b.polled, b.silence = asked, err
	if err != nil {
		return nil
	}
	queue := readSqueue(out, b.mark)
	for _, a := range b.allocations {
		if !a.Sent || a.Ended > 0 {
			continue
		}
		// One that is not listed was never submitted, or ended so long ago that Slurm has forgotten it.
		q, listed := queue[a.Request.ID]
		if listed {
			a.Job, a.state, a.reason, a.expected = q.job, q.state, q.reason, q.expected
		}
		if !listed || q.over() {
			a.end(cmp.Or(q, &queued{}).state)
		}
	}
	return queue
}

func (a *allocation) end(state string) {
	a.readSigns()
	a.Ended, a.End = backend.Now(), state
	_ = a.save() // the next process would find that it has ended
}

// cancelUnwanted also catches a job that appears after its sbatch was given up for lost.
func (b *Backend) cancelUnwanted(ctx context.Context, queue map[string]*queued) {
	var unwanted []string
	b.mutex.Lock()
	for id, q := range queue {
		a := b.allocation(id)
		if !q.over() && q.state != completing && (a == nil || a.Ended > 0 || a.returned > 0 && (!a.granted() || backend.Now() > a.returned+lingering)) {
			unwanted = append(unwanted, q.job)
		}
	}
	b.mutex.Unlock()
	if len(unwanted) > 0 {
		_, _ = run(ctx, "scancel", unwanted...) // the next poll shows whether it worked
	}
}

func (b *Backend) allocation(id string) *allocation {
	if i := slices.IndexFunc(b.allocations, func(a *allocation) bool { return a.Request.ID == id }); i >= 0 {
		return b.allocations[i]
	}
	return nil
}

// sweep forgets the allocations that nothing more can be learned from.
func (b *Backend) sweep() {
	defer b.lock()()
	b.allocations = slices.DeleteFunc(b.allocations, func(a *allocation) bool {
		// The log of one that never came to work says why.
		settled := a.returned > 0 && (a.granted() || a.Job == "" || a.End == cancelled)
		return a.Ended > 0 && (settled || backend.Now() > a.Ended+keptFor) && b.isIdle(a) && os.RemoveAll(string(a.folder)) == nil
	})
}

// watch follows the allocations' folders, which tell of a grant or an end sooner than a polite squeue could.
func (b *Backend) watch(ctx context.Context) {
	for tick := time.Tick(lookEvery); ; b.look() {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
	}
}

func (b *Backend) look() {
	b.mutex.Lock()
	live := slices.DeleteFunc(slices.Clone(b.allocations), func(a *allocation) bool { return a.Ended > 0 })
	b.mutex.Unlock()
	for _, a := range live {
		listed, err := a.folder.signs()
		b.mutex.Lock()
		// Signs are never removed, so a shorter listing is an older one.
		if err == nil && len(listed) > len(a.signs) {
			if !a.signs.closed() && listed.closed() {
				notify(b.urgent)
			}
			a.see(listed)
			notify(b.changed)
		}
		b.mutex.Unlock()
	}
}
