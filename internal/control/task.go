package control

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// task is a job's stored record, with the loop's working state for it, which a restart may lose.
type task struct {
	*job.Record
	changed bool // since the record was stored
	menu    *menu
	// unfit is why the job has no menu on the present cluster.
	unfit error
	// enlisted is set while the job is among those that the policy is shown.
	enlisted bool
	wanted   sched.Assignment
	// length is the record's Length as of the step lengthAt, since fitting a loss curve takes a while.
	length, lengthAt int
	sampled          units.Seconds
	// announced has the limits that there has been an event for.
	announced []plan.Limit

	gangs   []*gang // one for each of Live
	standby *gang
	// refusals counts its refused launches and requests in a row, of which refusal was the last.
	refusals  int
	refusal   string
	notBefore units.Seconds
	// ceiling is the most GPUs that it is given until ceilingEnds, since a quota refused it more; 0 for no such limit.
	ceiling     int
	ceilingEnds units.Seconds
	// askAfter is when it may ask a lender again, and refusedGPUs the size of the request that was refused.
	askAfter    units.Seconds
	refusedGPUs int
	// exit is what decided its Fate.
	exit backend.Exit
	// leftover is set for a job of a killed run, which is only being stopped.
	leftover bool
}

// gang is the workers of one generation.
type gang struct {
	*job.Gang
	id    backend.GangID
	held  sched.Allocation
	entry plan.Entry // only its Shape is set if the cluster has changed under it
	// What the backend has been told, and has confirmed. Telling it again does no harm.
	absent, present, launched, released, toldToStop bool
	// adopted is set if its reports may have waited for this process, so that their times of arrival say nothing.
	adopted   bool
	adoptedAt units.Seconds
	// stepped is when it last showed progress.
	stepped  units.Seconds
	balancer job.Balancer
}

// adopt takes on a stored job, with whatever workers it has.
func (l *Loop) adopt(record *job.Record) *task {
	t := &task{Record: record}
	revive := func(stored *job.Gang) *gang {
		return &gang{Gang: stored, id: t.gangID(stored.Generation), adopted: true, adoptedAt: l.Clock(), stepped: l.Clock()}
	}
	for _, stored := range record.Live {
		t.gangs = append(t.gangs, revive(stored))
		t.wanted.Reason = t.Current().Reason
	}
	if record.Standby != nil {
		t.standby = revive(record.Standby)
	}
	l.tasks = append(l.tasks, t)
	l.place(t)
	l.revision++
	return t
}

// watchedFor is how long a gang has had to get a report to this process.
func (l *Loop) watchedFor(g *gang) units.Seconds { return l.Clock() - max(g.Started, g.adoptedAt) }

// enlist works out whether the policy should decide about the job now.
func (l *Loop) enlist(t *task, now units.Seconds) {
	enlisted := !t.State.Ended() && t.Fate == "" && !t.leftover &&
		(t.isWorking() || !t.Held && t.unfit == nil && now >= t.Arrives && now >= t.notBefore)
	if enlisted != t.enlisted {
		l.stale, t.enlisted = true, enlisted
	}
	if !enlisted {
		t.wanted.Allocation, t.wanted.Copies = sched.Allocation{}, nil
	}
}

// hasWorkers reports whether any process of the job may be alive.
func (t *task) hasWorkers() bool { return len(t.gangs) > 0 || t.standby != nil }

func (t *task) isWorking() bool {
	return slices.ContainsFunc(t.gangs, func(g *gang) bool { return g.Stop == nil })
}

// working returns the gangs that have not been told to stop.
func (t *task) working() []*gang {
	return slices.DeleteFunc(slices.Clone(t.gangs), func(g *gang) bool { return g.Stop != nil })
}

// all returns the gangs, and the one that stands by.
func (t *task) all() []*gang {
	if t.standby == nil {
		return slices.Clone(t.gangs)
	}
	return append(slices.Clone(t.gangs), t.standby)
}

// eachHeld visits all that the job's workers may be on.
func (t *task) eachHeld(visit func(a sched.Allocation, stopping bool)) {
	for _, g := range t.gangs {
		visit(g.held, g.Stop != nil)
	}
	if t.standby != nil {
		visit(t.standbyClaim(), t.standby.Stop != nil)
	}
}

// setGangs keeps the record in step with the task.
func (t *task) setGangs(gangs []*gang, standby *gang) {
	t.gangs, t.standby, t.changed = gangs, standby, true
	t.Live, t.Standby, t.State = nil, nil, job.Queued
	for _, g := range gangs {
		t.Live = append(t.Live, g.Gang)
	}
	if standby != nil {
		t.Standby = standby.Gang
	}
	if t.hasWorkers() {
		t.State = job.Running
	}
}

// dropGang forgets a gang that has ended or never ran.
func (t *task) dropGang(g *gang) {
	t.setGangs(slices.DeleteFunc(t.gangs, func(other *gang) bool { return other == g }), t.standby)
}

// wantedGangs lists the job's own allocation, and those of its copies.
func (t *task) wantedGangs() []sched.Allocation {
	if !t.enlisted {
		return nil
	}
	return t.wanted.Gangs()
}

// wantWhatIsHeld drops what the last decision has not brought about yet.
func (t *task) wantWhatIsHeld() {
	t.wanted = sched.Assignment{Reason: t.wanted.Reason}
	for _, g := range t.working() {
		if !t.wanted.Held() {
			t.wanted.Allocation = g.held
		} else {
			t.wanted.Copies = append(t.wanted.Copies, g.held)
		}
	}
}

func (t *task) gangID(generation int) backend.GangID {
	return backend.GangID{Job: t.ID, Name: t.Spec.Name, Generation: generation}
}
