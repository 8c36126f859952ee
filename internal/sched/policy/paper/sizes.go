package paper

import (
	"iter"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Requested yields a job's sizes that have the GPU count it asked for, one for each type.
func Requested(job *sched.Job) iter.Seq[*sched.Size] {
	return func(yield func(*sched.Size) bool) {
		for s := range job.Menu.Sizes {
			if size := &job.Menu.Sizes[s]; size.GPUs == job.Request.GPUs && !yield(size) {
				return
			}
		}
	}
}

// Reshapes lists the sizes that a policy's rule allows a job, by type and then GPUs. A job that
// could not be resized later, or that the rule leaves nothing, has the count that it asked for.
func Reshapes(job *sched.Job, allowed func(*sched.Size) bool) []*sched.Size {
	sizes := make([]*sched.Size, 0, len(job.Menu.Sizes))
	for s := range job.Menu.Sizes {
		if size := &job.Menu.Sizes[s]; job.Resumable && allowed(size) {
			sizes = append(sizes, size)
		}
	}
	if len(sizes) == 0 {
		return slices.AppendSeq(sizes, Requested(job))
	}
	return sizes
}

// PowerOfTwo reports whether a size has 1, 2, 4 and so on GPUs.
func PowerOfTwo(size *sched.Size) bool { return size.GPUs&(size.GPUs-1) == 0 }

// RunsAt reports whether a job now holds a size.
func RunsAt(c *cluster.Cluster, job *sched.Job, size *sched.Size) bool {
	gpus := 0
	for _, share := range job.Current.Shares {
		if c.Nodes[share.Node].Type != size.Type {
			return false
		}
		gpus += share.GPUs
	}
	return gpus == size.GPUs
}

// Delay returns how long a job would hold GPUs before its next step, if it stays put or if not.
func Delay(job *sched.Job, stays bool) units.Seconds {
	if stays {
		return job.Warmup
	}
	return job.Restart
}

// OncePerShape wraps build so that it runs once for all the jobs that have the same menu, request,
// promise and ability to resume. They share its result.
func OncePerShape[T any](build func(*sched.Job) T) func(*sched.Job) T {
	type shape struct {
		menu      *sched.Menu
		request   sched.Request
		promise   units.Seconds
		resumable bool
	}
	built := map[shape]T{}
	return func(job *sched.Job) T {
		key := shape{job.Menu, job.Request, job.Promise, job.Resumable}
		result, ok := built[key]
		if !ok {
			result = build(job)
			built[key] = result
		}
		return result
	}
}

// Budget counts GPUs by type, for policies that choose sizes first and nodes afterwards.
type Budget struct {
	Free []int
	// Sizes has what each job has been given, or nil.
	Sizes []*sched.Size

	ledger    *sched.Ledger
	placeable map[*sched.Size]bool
}

// Budget returns the GPUs that the draft leaves free. It is valid until the draft changes.
func (d *Draft) Budget() *Budget {
	b := &Budget{Free: make([]int, len(d.Cluster.Types)), Sizes: make([]*sched.Size, len(d.Jobs)), ledger: d.Ledger, placeable: map[*sched.Size]bool{}}
	for kind := range b.Free {
		b.Free[kind] = d.Ledger.Free(kind)
	}
	return b
}

// Placeable reports whether nodes could be found for a size if it had the whole budget.
func (b *Budget) Placeable(size *sched.Size) bool {
	ok, known := b.placeable[size]
	if !known {
		_, ok = find(b.ledger, size.Options)
		b.placeable[size] = ok
	}
	return ok
}

// Affords reports whether a size can be had from what is left.
func (b *Budget) Affords(size *sched.Size) bool {
	return size.GPUs <= b.Free[size.Type] && b.Placeable(size)
}

// Give returns a job's size to the budget, and gives it another, or nil.
func (b *Budget) Give(i int, size *sched.Size) {
	if old := b.Sizes[i]; old != nil {
		b.Free[old.Type] += old.GPUs
	}
	if size != nil {
		b.Free[size.Type] -= size.GPUs
	}
	b.Sizes[i] = size
}
