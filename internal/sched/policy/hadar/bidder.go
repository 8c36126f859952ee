package hadar

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// Under the deadlines objective, ending late is worth this share of ending on time.
const lateWorth = 1e-3

// bidder is a job with its utility, which never rises with the time it takes.
type bidder struct {
	*sched.Job
	index     int
	now       units.Seconds
	objective sched.Objective

	options []*sched.Option // of the count it asked for, fastest first
	held    *sched.Option   // the one that it runs, if any
	steps   units.Seconds   // left; a factor of step times
	// best is its utility per GPU if it could have any of its options.
	best float64
}

// bidders returns the jobs by falling utility per GPU.
func bidders(state *sched.State, objective sched.Objective) []*bidder {
	optionsOf := paper.OncePerShape(func(job *sched.Job) (options []*sched.Option) {
		for size := range paper.Requested(job) {
			options = append(options, size.Options...)
		}
		paper.SortFastestFirst(options)
		return options
	})
	all, queue := make([]bidder, len(state.Jobs)), make([]*bidder, len(state.Jobs))
	for i := range state.Jobs {
		job, b := &state.Jobs[i], &all[i]
		*b = bidder{
			Job: job, index: i, now: state.Now, objective: objective,
			options: optionsOf(job), held: job.Menu.Find(state.Cluster, job.Current), steps: units.Seconds(job.StepsLeft()),
		}
		b.best = b.utility(b.options[0], false)
		if b.held != nil {
			b.best = max(b.best, b.utility(b.held, true))
		}
		b.best /= float64(job.Request.GPUs)
		queue[i] = b
	}
	slices.SortFunc(queue, func(a, b *bidder) int { return cmp.Or(cmp.Compare(b.best, a.best), a.index-b.index) })
	return queue
}

func (b *bidder) timeLeft(option *sched.Option, stays bool) units.Seconds {
	return paper.Delay(b.Job, stays) + b.steps*option.Step
}

// utility is the rate at which an option completes the job, which favours short jobs. For the least
// makespan it is the paper's effective throughput, with work counted in GPU time so that models compare.
func (b *bidder) utility(option *sched.Option, stays bool) float64 {
	left := b.timeLeft(option, stays)
	switch {
	case b.objective == sched.Makespan:
		work := float64(b.Request.GPUs) * (b.Done + float64(b.steps)) * float64(b.options[0].Step)
		return work / float64(b.now-b.Submitted+left)
	case b.objective == sched.Deadlines && b.Deadline > 0 && b.now+left > b.Deadline:
		return lateWorth / float64(left)
	}
	return float64(1 / left)
}
