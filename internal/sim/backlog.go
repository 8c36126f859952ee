package sim

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
)

// leastShown is how many like jobs a policy is shown even where fewer would fill the cluster.
const leastShown = 32

// backlog keeps back the end of a long queue of jobs that no policy could tell apart, so that the time
// for a decision depends on the size of the cluster and not on how far behind it is.
type backlog struct {
	gpus  int
	lines map[likeness]*line
}

// likeness is all that a policy is told of a job that has not started, but for its name and age.
type likeness struct {
	menu    *sched.Menu
	request sched.Request
	terms   sched.Terms
	kind    string
}

// line is the like jobs that have never started.
type line struct {
	room   int // how many more may be shown
	hidden []*job
}

func (b *backlog) add(j *job) {
	key := likeness{j.Menu, j.Request, j.Terms, j.Model}
	if b.lines[key] == nil {
		b.lines[key] = &line{room: max(leastShown, b.gpus/sched.FewestGPUs(j.Menu.Options)+1)}
	}
	j.line = b.lines[key]
	j.line.hidden = append(j.line.hidden, j)
}

// show adds to the active jobs, in order of arrival, as many of each line as could hold GPUs at once.
func (b *backlog) show(active []*job) []*job {
	byArrival := func(a, b *job) int { return cmp.Or(cmp.Compare(a.Submit, b.Submit), a.view.ID-b.view.ID) }
	for _, l := range b.lines {
		for ; l.room > 0 && len(l.hidden) > 0; l.room-- {
			at, _ := slices.BinarySearchFunc(active, l.hidden[0], byArrival)
			active = slices.Insert(active, at, l.hidden[0])
			l.hidden[0], l.hidden = nil, l.hidden[1:]
		}
	}
	return active
}

// leave makes room for the next in line, once a job has started.
func (j *job) leave() {
	if j.line != nil {
		j.line.room++
		j.line = nil
	}
}
