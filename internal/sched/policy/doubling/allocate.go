package doubling

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// timedSize is a size at which a job may run, with its time to finish there.
type timedSize struct {
	*sched.Size
	left units.Seconds // with the restart, unless the job holds it now
	held bool
}

// elasticJob is a job that may be given more GPUs.
type elasticJob struct {
	index int
	sizes []timedSize // by type and then GPUs
	at    *timedSize  // nil if it waits

	next *timedSize
	gain float64 // the time that next saves for each GPU that it adds
}

// fewest returns the job's least GPU count.
func (j *elasticJob) fewest() int {
	return slices.MinFunc(j.sizes, func(a, b timedSize) int { return a.GPUs - b.GPUs }).GPUs
}

// least reports whether a size is the job's first on its type.
func (j *elasticJob) least(r int) bool { return r == 0 || j.sizes[r-1].Type != j.sizes[r].Type }

// start gives a job its least size: on the type that it runs on, or else where it ends soonest.
func (j *elasticJob) start(budget *paper.Budget) {
	held := slices.IndexFunc(j.sizes, func(r timedSize) bool { return r.held })
	for r := range j.sizes {
		first := &j.sizes[r]
		if !j.least(r) || !budget.Affords(first.Size) {
			continue
		}
		if held >= 0 && first.Type == j.sizes[held].Type {
			j.at = first
			break
		}
		if j.at == nil || cmp.Or(first.GPUs-j.at.GPUs, cmp.Compare(first.left, j.at.left)) < 0 {
			j.at = first
		}
	}
	if j.at != nil {
		budget.Give(j.index, j.at.Size)
	}
}

// findStep finds the job's best step that has room: to double, to go back to what it holds or, if
// allowed, to change type.
func (j *elasticJob) findStep(budget *paper.Budget, retype bool) bool {
	j.next, j.gain = nil, 0
	for r := range j.sizes {
		to := &j.sizes[r]
		added := to.GPUs
		if to.Type == j.at.Type {
			added -= j.at.GPUs
		} else if !retype {
			continue
		}
		if added <= 0 || added > budget.Free[to.Type] || to.GPUs > 2*j.at.GPUs && !to.held && !j.least(r) {
			continue
		}
		if gain := float64(j.at.left-to.left) / float64(added); gain > j.gain && budget.Placeable(to.Size) {
			j.next, j.gain = to, gain
		}
	}
	return j.next != nil
}

// allocate gives every job its least size, the smallest first so that as many run as can, and then
// doubles. Changes of type come last, into GPUs that no doubling wants.
func allocate(jobs []*elasticJob, budget *paper.Budget) {
	slices.SortStableFunc(jobs, func(a, b *elasticJob) int { return a.fewest() - b.fewest() })
	for _, j := range jobs {
		j.start(budget)
	}
	grow(jobs, budget, false)
	for grow(jobs, budget, true) {
		continue
	}
}

// grow takes the step with the greatest gain until none that has room gains anything. It reports
// whether it took any, as a change of type frees GPUs that jobs which had stopped may want.
func grow(jobs []*elasticJob, budget *paper.Budget, retype bool) (grew bool) {
	var queue []*elasticJob // the greatest gain, and then the earliest arrival, last
	enqueue := func(j *elasticJob) {
		if j.findStep(budget, retype) {
			at, _ := slices.BinarySearchFunc(queue, j, func(a, b *elasticJob) int { return cmp.Or(cmp.Compare(a.gain, b.gain), b.index-a.index) })
			queue = slices.Insert(queue, at, j)
		}
	}
	for _, j := range jobs {
		if j.at != nil {
			enqueue(j)
		}
	}
	for len(queue) > 0 {
		j := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		// Others may have taken the GPUs since it joined the queue.
		promised := j.gain
		if j.findStep(budget, retype) && j.gain >= promised {
			budget.Give(j.index, j.next.Size)
			j.at = j.next
			grew = true
		}
		enqueue(j)
	}
	return grew
}
