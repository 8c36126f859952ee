package estimate

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
)

// Menu is the planner's entries for a job, and the options that a policy is shown for them. Its exported fields never change.
type Menu struct {
	*sched.Menu
	Entries []plan.Entry
	// predicted has each entry's option, with the step time that the planner gave it.
	predicted []sched.Option
	profile   *cost.Profile
	fittedTo  []plan.Measurement
	// request is for the policies that run requests as given: the size that was first expected to be fastest.
	request sched.Request

	// paced is the menu corrected by this pace, whose mutex guards both.
	paced *Menu
	pace  float64
}

// NewMenu believes the entries as they were predicted under a profile. It keeps those that would fit the cluster
// if it were empty, and returns nil if none would.
func NewMenu(c *cluster.Cluster, profile *cost.Profile, entries []plan.Entry) *Menu {
	all := &Menu{Entries: entries, predicted: make([]sched.Option, len(entries)), profile: profile}
	for i := range entries {
		all.predicted[i] = optionOf(c, &entries[i])
	}
	empty := sched.NewLedger(c)
	return all.only(func(i int) bool { return empty.CanPlace(&all.predicted[i]) })
}

// only returns a menu of the entries whose indices pass a test, as they were predicted, or nil if none does.
func (m *Menu) only(keep func(i int) bool) *Menu {
	entries, predicted := make([]plan.Entry, 0, len(m.Entries)), make([]sched.Option, 0, len(m.Entries))
	for i := range m.Entries {
		if keep(i) {
			entries, predicted = append(entries, m.Entries[i]), append(predicted, m.predicted[i])
		}
	}
	if len(entries) == 0 {
		return nil
	}
	return newMenu(entries, predicted, m.profile)
}

func newMenu(entries []plan.Entry, predicted []sched.Option, profile *cost.Profile) *Menu {
	m := &Menu{Menu: sched.NewMenu(predicted), Entries: entries, predicted: predicted, profile: profile}
	fastest := max(0, slices.IndexFunc(m.Options, func(o sched.Option) bool { return o.Types == nil }))
	m.request.GPUs = m.Options[fastest].Layout.GPUs()
	return m
}

func optionOf(c *cluster.Cluster, e *plan.Entry) sched.Option {
	o := sched.Option{Vendor: e.Hardware.Nodes[0].GPU.Vendor(), Plan: e.Shape.Label, Step: e.Step, PerGPU: e.PerGPU}
	for _, n := range slices.SortedStableFunc(slices.Values(e.Hardware.Nodes), func(a, b cost.Nodes) int { return b.GPUs - a.GPUs }) {
		o.Layout = append(o.Layout, slices.Repeat([]int{n.GPUs}, n.Count)...)
		o.Types = append(o.Types, slices.Repeat([]int{c.TypeNamed(n.GPU.Name)}, n.Count)...)
	}
	o.Type = o.Types[0]
	if !e.Hardware.Mixed() {
		o.Types = nil
	}
	return o
}

// Held returns a menu of nothing but what a job holds, for a job that could not start anew on this cluster.
func Held(c *cluster.Cluster, a sched.Allocation, shape plan.Shape) *Menu {
	only := sched.Option{Type: c.Nodes[a.Shares[0].Node].Type, Layout: a.Layout(), Plan: a.Plan, Step: 1, PerGPU: a.PerGPU}
	entry := plan.Entry{Shape: shape}
	entry.Step = only.Step
	return newMenu([]plan.Entry{entry}, []sched.Option{only}, nil)
}

// Fit returns the menu, fitted again if the measurements have drifted from those that it was fitted to.
func (m *Menu) Fit(speeds []plan.Measurement) *Menu {
	const drift = 0.02
	if slices.EqualFunc(speeds, m.fittedTo, func(a, b plan.Measurement) bool {
		return a.Shape == b.Shape && math.Abs(float64(a.Step/b.Step)-1) < drift
	}) {
		return m
	}
	options := slices.Clone(m.predicted)
	for i, step := range fit(m.Entries, m.profile, speeds) {
		options[i].Step = step
	}
	return m.with(sched.NewMenu(options), slices.Clone(speeds), m.request)
}

func (m *Menu) with(options *sched.Menu, fittedTo []plan.Measurement, request sched.Request) *Menu {
	return &Menu{Menu: options, Entries: m.Entries, predicted: m.predicted, profile: m.profile, fittedTo: fittedTo, request: request}
}

// After returns the menu with the request of the job's earlier one, if it still has that size.
func (m *Menu) After(c *cluster.Cluster, earlier *Menu) *Menu {
	if earlier == nil || earlier.request == m.request || earlier.request.Fastest(c, m.Menu) == nil {
		return m
	}
	return m.with(m.Menu, m.fittedTo, earlier.request)
}

// Avoiding returns the menu less the shapes that a job's failed resizes keep it from, unless that is all of them.
func (m *Menu) Avoiding(r *job.Record) *Menu {
	if len(r.FailedResizes) == 0 {
		return m
	}
	return cmp.Or(m.only(func(i int) bool { return !r.Avoids(m.Entries[i].Shape) }), m).Fit(r.Speeds)
}

// Entry returns the entry that an allocation runs, if there is one. The menu may be nil.
func (m *Menu) Entry(c *cluster.Cluster, a sched.Allocation) (plan.Entry, bool) {
	if m == nil {
		return plan.Entry{}, false
	}
	found := m.Find(c, a)
	if found == nil {
		return plan.Entry{}, false
	}
	return m.Entries[slices.IndexFunc(m.predicted, found.Same)], true
}
