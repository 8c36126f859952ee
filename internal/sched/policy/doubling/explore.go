package doubling

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/estimate/curve"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// A new job trains for trialTime at each size up to trialGPUs.
const trialTime units.Seconds = 150

const trialGPUs = 8

// undecided is the type of a job that has not begun its trials.
const undecided = -1

// exploration is what trials have shown of a job's speed on one type. A nil exploration knows nothing.
type exploration struct {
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

func (e *exploration) exploring() bool {
	return e != nil && !e.skipped && (e.kind == undecided || len(e.pending) > 0)
}

// step is the one seen at a size, or else the fit's, or else the menu's.
func (e *exploration) step(size *sched.Size) units.Seconds {
	if e == nil || size.Type != e.kind {
		return size.Step
	}
	if at := slices.IndexFunc(e.samples, func(s curve.Timing) bool { return s.GPUs == size.GPUs }); at >= 0 {
		return e.samples[at].Step
	}
	if e.speed == nil {
		return size.Step
	}
	return e.speed.Step(size.GPUs)
}

// trials lists the GPU counts that a job would try on a type.
func trials(state *sched.State, job *sched.Job, kind int) (counts []int) {
	for _, size := range powersOfTwo(job) {
		if size.Type == kind && size.GPUs <= min(trialGPUs, state.Cluster.Capacity()[kind]) {
			counts = append(counts, size.GPUs)
		}
	}
	return counts
}

// observe times the trial under way, and ends it when it has lasted long enough.
func (e *exploration) observe(state *sched.State, job *sched.Job) {
	if e.kind == undecided {
		e.skipped = true
		for kind := range state.Cluster.Types {
			e.skipped = e.skipped && len(trials(state, job, kind)) < 2
		}
		return
	}
	switch {
	case len(e.pending) == 0:
	case job.Warmup > 0 || !paper.RunsAt(state.Cluster, job, &sched.Size{Type: e.kind, GPUs: e.pending[0]}):
		e.timing = false
	case !e.timing:
		e.timing = true
		e.since, e.done = state.Now, job.Done
	case state.Now >= e.since+trialTime:
		if job.Done > e.done {
			e.samples = append(e.samples, curve.Timing{GPUs: e.pending[0], Step: (state.Now - e.since) / units.Seconds(job.Done-e.done)})
		}
		e.timing = false
		e.pending = e.pending[1:]
		if len(e.pending) == 0 && len(e.samples) >= curve.FewestPoints {
			e.speed = curve.FitSpeed(e.samples)
		}
	}
}

// trial returns the size that a job is to try now, or nil if it has to wait. It sets aside the GPUs of
// the job's largest trial throughout, and asks for a decision when the trial's timing starts or ends.
func (e *exploration) trial(draft *paper.Draft, i int, budget *paper.Budget) *sched.Size {
	job := &draft.Jobs[i]
	if e.kind == undecided {
		e.chooseType(draft.State, job, budget)
	}
	sizes := powersOfTwo(job)
	at := slices.IndexFunc(sizes, func(s *sched.Size) bool { return s.Type == e.kind && s.GPUs == e.pending[0] })
	switch {
	case e.kind == undecided:
		return nil
	case at < 0:
		// The menu has changed, so the trial is given up.
		e.pending = e.pending[1:]
		draft.RevisitBy(draft.Now + 1)
		return nil
	case !budget.Affords(sizes[at]):
		return nil
	}
	budget.Free[e.kind] -= min(budget.Free[e.kind], slices.Max(e.pending))
	if e.timing {
		draft.RevisitBy(e.since + trialTime)
	} else {
		draft.RevisitBy(draft.Now + max(1, paper.Delay(job, paper.RunsAt(draft.Cluster, job, sizes[at]))))
	}
	return sizes[at]
}

// chooseType settles on the type with the most room, if that is enough for all of the job's trials.
func (e *exploration) chooseType(state *sched.State, job *sched.Job, budget *paper.Budget) {
	for kind, free := range budget.Free {
		if free == 0 || e.kind != undecided && free <= budget.Free[e.kind] {
			continue
		}
		if counts := trials(state, job, kind); len(counts) >= 2 && slices.Max(counts) <= free {
			e.kind, e.pending = kind, counts
		}
	}
}
