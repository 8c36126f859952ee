package control

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"sync"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Planner makes jobs' menus for one cluster. Like jobs that have not run share one. Any goroutine may call it.
type Planner struct {
	job.Site
	queues []sched.Queue
	budget int // the most GPUs that may be held; 0 for all
	mutex  sync.Mutex
	pace   float64 // as usualPace has applied it
	shared map[[sha256.Size]byte]*menu
}

// NewPlanner takes a nil profile for the default.
func NewPlanner(c *cluster.Cluster, queues []sched.Queue, profile *cost.Profile) *Planner {
	return &Planner{Site: job.Site{Cluster: c, Profile: profile, Cache: new(plan.Cache)}, queues: queues}
}

// menu is a job's entries and what is believed of them. It is never changed.
type menu struct {
	entries  plan.Entries
	believed *sched.Menu
	fittedTo []plan.Measurement
	// request is for the policies that run requests as given: the size that is expected to be fastest.
	request sched.Request
}

func newMenu(entries plan.Entries, speeds []plan.Measurement) *menu {
	m := &menu{entries: entries, believed: entries.Believed(nil)}
	options := m.believed.Options
	m.request.GPUs = options[max(0, slices.IndexFunc(options, func(o sched.Option) bool { return o.Types == nil }))].Layout.GPUs()
	return m.following(speeds)
}

// following returns the menu, fitted again if the measurements have drifted from those that it was fitted to.
func (m *menu) following(speeds []plan.Measurement) *menu {
	const drift = 0.02
	if slices.EqualFunc(speeds, m.fittedTo, func(a, b plan.Measurement) bool {
		return a.Shape == b.Shape && math.Abs(float64(a.Step/b.Step)-1) < drift
	}) {
		return m
	}
	return &menu{entries: m.entries, believed: m.entries.Believed(speeds), fittedTo: slices.Clone(speeds), request: m.request}
}

// find returns the entry that an allocation runs, if there is one.
func (m *menu) find(c *cluster.Cluster, a sched.Allocation) (plan.Entry, bool) {
	if m != nil {
		if found := m.believed.Find(c, a); found != nil {
			return m.entries[slices.IndexFunc(m.entries, func(e plan.Entry) bool {
				return e.Type == found.Type && e.Plan == found.Plan && slices.Equal(e.Layout, found.Layout) && slices.Equal(e.Types, found.Types)
			})], true
		}
	}
	return plan.Entry{}, false
}

// Admit refuses a job that could never run on the cluster.
func (p *Planner) Admit(spec *job.Spec) error {
	_, err := p.menu(spec, plan.Experience{})
	return cmp.Or(err, sched.Quotas{Queues: p.queues}.CheckQueue(spec.Queue, spec.Places["queue"]))
}

// Imagine returns a job as the policy would see it if it were waiting.
func (p *Planner) Imagine(r *job.Record) (sched.Job, error) {
	m, err := p.menu(r.Spec, r.Experience)
	if err != nil {
		return sched.Job{}, err
	}
	m = m.avoiding(r)
	p.mutex.Lock()
	pace := p.pace
	p.mutex.Unlock()
	if pace != 0 && r.SpeedBasis() == job.Guessed {
		m = m.paced(pace)
	}
	return asWaiting(r, m, r.Length()), nil
}

func (p *Planner) setPace(pace float64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.pace = pace
}

func (p *Planner) menu(spec *job.Spec, known plan.Experience, running ...plan.Shape) (*menu, error) {
	const mostShared = 1000
	if p.Cluster.GPUs() == 0 {
		return nil, spec.Places["gpus"].Refuse("the cluster has no GPUs", "add a node")
	}
	if p.budget > 0 && spec.MinGPUs > p.budget {
		return nil, spec.Places["gpus"].Refuse(
			fmt.Sprintf("the job needs %d GPUs, and the server's budget is %d", spec.MinGPUs, p.budget), "ask for fewer, or start the server with a larger budget")
	} else if p.budget > 0 {
		spec = spec.AtMost(p.budget)
	}
	key := likeness(spec, known, running)
	p.mutex.Lock()
	m := p.shared[key]
	p.mutex.Unlock()
	if m != nil {
		return m, nil
	}
	entries, err := spec.Entries(p.Site, known, running...)
	if err != nil {
		return nil, err
	}
	m = newMenu(entries, known.Speeds)
	if len(known.Speeds) == 0 {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		if p.shared == nil || len(p.shared) >= mostShared {
			p.shared = map[[sha256.Size]byte]*menu{}
		}
		p.shared[key] = m
	}
	return m, nil
}

// likeness is equal for jobs with equal menus. It leaves out only fields that are known not to matter, so a new one is safe.
func likeness(spec *job.Spec, known plan.Experience, running []plan.Shape) [sha256.Size]byte {
	s := *spec
	s.Name, s.Command, s.Dir, s.Env, s.Inherited, s.Queue = "", nil, "", nil, nil, ""
	s.Snapshot, s.FreshAt = "", 0
	s.Steps, s.Priority, s.Deadline, s.StartAfter, s.TargetLoss = 0, 0, 0, 0, 0
	encoded, _ := json.Marshal([]any{&s, known, running}) // they are stored this way
	return sha256.Sum256(encoded)
}

// assumedStart stands in until a job's own start has been timed.
const assumedStart units.Seconds = 10

// asWaiting is a job as the policy sees it when it holds nothing.
func asWaiting(r *job.Record, m *menu, length int) sched.Job {
	spec := r.Spec
	believed := sched.Job{
		ID: int(r.ID), Name: spec.Name, Submitted: r.Arrives, Menu: m.believed, Request: m.request, SpeedsGuessed: r.SpeedBasis() == job.Guessed,
		Steps: float64(length), Done: float64(r.Step),
		Resumable: r.Resumable(), Forkable: spec.Fork, Restart: cmp.Or(r.Start, assumedStart),
		Terms: sched.Terms{Queue: spec.Queue, Priority: spec.Priority},
		Since: r.Since, Starts: len(r.History), Ran: r.Ran,
	}
	if spec.Model != nil {
		believed.Kind = spec.Model.Name
	}
	if spec.Deadline > 0 {
		believed.Deadline = r.Arrives + spec.Deadline
	}
	if spec.Guaranteed && len(believed.Menu.Sizes) > 0 {
		believed.Promise = slices.MinFunc(believed.Menu.Sizes, func(a, b sched.Size) int {
			return cmp.Or(a.GPUs-b.GPUs, cmp.Compare(a.Step, b.Step))
		}).Step
	}
	return believed
}
