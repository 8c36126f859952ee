package doubling

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/curve"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// A new job trains for trialTime at each size up to trialGPUs.
const trialTime units.Seconds = 150

const trialGPUs = 8

// undecided is the type of a job that has not begun its trials.
const undecided = -1

// profile is what exploring has shown of a job's speed on one type. A nil profile knows nothing.
type profile struct {
	kind    int
	pending []int // the GPU counts still to try, smallest first
	samples []curve.Timing
	speed   curve.Speed
	// The trial under way has been timed from when the job had done this much.
	timing bool
	since  units.Seconds
	done   float64
	// skipped is set while the job has no choice of size to explore.
	skipped bool
}

func (p *profile) exploring() bool {
	return p != nil && !p.skipped && (p.kind == undecided || len(p.pending) > 0)
}

// step is the one seen at a size, or else the fit's, or else the menu's.
func (p *profile) step(size *sched.Size) units.Seconds {
	if p == nil || size.Type != p.kind {
		return size.Step
	}
	if at := slices.IndexFunc(p.samples, func(s curve.Timing) bool { return s.GPUs == size.GPUs }); at >= 0 {
		return p.samples[at].Step
	}
	if p.speed == nil {
		return size.Step
	}
	return p.speed.Step(size.GPUs)
}

// trials lists the GPU counts that a job would try on a type.
func trials(state *sched.State, job *sched.Job, kind int) (counts []int) {
	for _, size := range ladder(job) {
		if size.Type == kind && size.GPUs <= min(trialGPUs, state.Cluster.Capacity()[kind]) {
			counts = append(counts, size.GPUs)
		}
	}
	return counts
}

// observe times the trial under way, and ends it when it has lasted long enough.
func (p *profile) observe(state *sched.State, job *sched.Job) {
	if p.kind == undecided {
		p.skipped = true
		for kind := range state.Cluster.Types {
			p.skipped = p.skipped && len(trials(state, job, kind)) < 2
		}
		return
	}
	if len(p.pending) == 0 {
		return
	}
	switch {
	case job.Warmup > 0 || !paper.RunsAt(state.Cluster, job, &sched.Size{Type: p.kind, GPUs: p.pending[0]}):
		p.timing = false
	case !p.timing:
		p.timing, p.since, p.done = true, state.Now, job.Done
	case state.Now >= p.since+trialTime:
		if job.Done > p.done {
			p.samples = append(p.samples, curve.Timing{GPUs: p.pending[0], Step: (state.Now - p.since) / units.Seconds(job.Done-p.done)})
		}
		p.timing, p.pending = false, p.pending[1:]
		if len(p.pending) == 0 && len(p.samples) >= curve.FewestPoints {
			p.speed = curve.FitSpeed(p.samples)
		}
	}
}

// trial returns the size that a job is to try now, or nil if it has to wait. It sets aside the GPUs of
// the job's largest trial throughout, and asks for a decision when the trial's timing starts or ends.
func (p *profile) trial(draft *paper.Draft, i int, budget *paper.Budget) *sched.Size {
	job := &draft.Jobs[i]
	if p.kind == undecided {
		p.chooseType(draft.State, job, budget)
	}
	sizes := ladder(job)
	at := slices.IndexFunc(sizes, func(s *sched.Size) bool { return s.Type == p.kind && s.GPUs == p.pending[0] })
	switch {
	case p.kind == undecided:
		return nil
	case at < 0:
		// The menu has changed, so the trial is given up.
		p.pending = p.pending[1:]
		draft.RevisitBy(draft.Now + 1)
		return nil
	case !budget.Affords(sizes[at]):
		return nil
	}
	budget.Free[p.kind] -= min(budget.Free[p.kind], slices.Max(p.pending))
	if p.timing {
		draft.RevisitBy(p.since + trialTime)
	} else {
		draft.RevisitBy(draft.Now + max(1, paper.Delay(job, paper.RunsAt(draft.Cluster, job, sizes[at]))))
	}
	return sizes[at]
}

// chooseType settles on the type with the most room, if that is enough for all of the job's trials.
func (p *profile) chooseType(state *sched.State, job *sched.Job, budget *paper.Budget) {
	for kind, free := range budget.Free {
		if free == 0 || p.kind != undecided && free <= budget.Free[p.kind] {
			continue
		}
		if counts := trials(state, job, kind); len(counts) >= 2 && slices.Max(counts) <= free {
			p.kind, p.pending = kind, counts
		}
	}
}
