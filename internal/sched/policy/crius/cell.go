package crius

import (
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// cell is a GPU type and count for a job, which is worth the best plan on its menu there.
type cell = sched.Size

// member is a job that the policy may start, scale or retype.
type member struct {
	*sched.Job
	index int
	cells []*cell       // by type and then GPUs
	asked units.Seconds // the step time of what the job asked for
	// The job first tries this count, on this type if it is not anyType.
	homeGPUs, homeType int
	cell               *cell // nil while it waits

	opportunistic bool
	late          bool // it cannot meet its deadline, and runs as best effort
}

const anyType = -1

// cellsOf lists a job's cells that could be placed: the powers of two, and the count that it asked for.
func cellsOf(job *sched.Job, budget *paper.Budget) []*cell {
	cells := paper.Reshapes(job, func(c *cell) bool { return paper.PowerOfTwo(c) || c.GPUs == job.Request.GPUs })
	return slices.DeleteFunc(cells, func(c *cell) bool { return !budget.Placeable(c) })
}

// throughput is 1 for what the job asked for.
func (m *member) throughput(c *cell) float64 { return float64(m.asked / c.Step) }

// keepToDeadline drops the cells and layouts that would end the job late, unless all would.
func (m *member) keepToDeadline(state *sched.State, budget *paper.Budget) {
	var onTime []*cell
	for _, c := range m.cells {
		begins := state.Now + paper.Delay(m.Job, paper.RunsAt(state.Cluster, m.Job, c))
		late := slices.IndexFunc(c.Options, func(o *sched.Option) bool { return begins+units.Seconds(m.StepsLeft())*o.Step > m.Deadline })
		if late > 0 {
			c = &cell{Type: c.Type, GPUs: c.GPUs, Step: c.Step, Options: c.Options[:late]}
		}
		if late != 0 && budget.Placeable(c) {
			onTime = append(onTime, c)
		}
	}
	m.late = len(onTime) == 0
	if m.late {
		return
	}
	m.cells = onTime
	if !slices.ContainsFunc(onTime, func(c *cell) bool { return m.distance(c) == 0 }) {
		smallest := slices.MinFunc(onTime, func(a, b *cell) int { return a.GPUs - b.GPUs })
		m.homeGPUs, m.homeType = smallest.GPUs, anyType
	}
}

// distance counts the steps, of scaling by two or changing type, from the job's first try to a cell.
func (m *member) distance(c *cell) int {
	steps := 0
	for small, large := min(c.GPUs, m.homeGPUs), max(c.GPUs, m.homeGPUs); small < large; small *= 2 {
		steps++
	}
	if m.homeType != anyType && c.Type != m.homeType {
		steps++
	}
	return steps
}

// opensWith reports whether the job may start in a cell: one no larger than it asked for, or the least on a type.
func (m *member) opensWith(c int) bool {
	return m.cells[c].GPUs <= m.homeGPUs || c == 0 || m.cells[c-1].Type != m.cells[c].Type
}

// fallbacks yields the sizes at which the job may start if no nodes are found for its cell.
func (m *member) fallbacks(yield func(*sched.Size) bool) {
	for c := range m.cells {
		if m.opensWith(c) && !yield(m.cells[c]) {
			return
		}
	}
}

// half returns the next smaller cell on the job's type, or nil.
func (m *member) half() (smaller *cell) {
	for _, c := range m.cells {
		if c.Type == m.cell.Type && c.GPUs < m.cell.GPUs {
			smaller = c
		}
	}
	return smaller
}

// move is a change of one running job's cell.
type move struct {
	member *member
	to     *cell
	gain   float64
}

var noMove = move{gain: math.Inf(-1)}

func (best *move) consider(m *member, to *cell) {
	if gain := m.throughput(to) - m.throughput(m.cell); gain > best.gain {
		*best = move{m, to, gain}
	}
}
