package paper

import (
	"cmp"
	"iter"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
)

// A layout is good if its step is within this factor of the best at its size.
const layoutTolerance = 1.15

// Want is what a policy has chosen for a job, before nodes are found for it. The zero value is nothing.
type Want struct {
	Options []*sched.Option // fastest first, and all of one GPU count
	Stay    bool            // the job already holds one of them
}

func (w Want) gpus() int { return w.Options[0].Layout.GPUs() }

// SortFastestFirst keeps the order of options that are as fast as each other.
func SortFastestFirst(options []*sched.Option) {
	slices.SortStableFunc(options, func(a, b *sched.Option) int { return cmp.Compare(a.Step, b.Step) })
}

// Good cuts a list of options, fastest first, to those that are nearly as fast as the first.
func Good(options []*sched.Option) []*sched.Option {
	n := 1
	for n < len(options) && options[n].Step <= layoutTolerance*options[0].Step {
		n++
	}
	return options[:n]
}

// ArrangeSizes is Arrange for a size, or nil, for each job.
func (d *Draft) ArrangeSizes(sizes []*sched.Size) {
	wants := make([]Want, len(sizes))
	for i, size := range sizes {
		if size != nil {
			wants[i] = Want{size.Options, RunsAt(d.Cluster, &d.Jobs[i], size)}
		}
	}
	d.Arrange(wants)
}

// Arrange finds nodes for what the movable jobs want. Jobs that stay keep their GPUs, and
// the rest are placed largest first. Where free GPUs are scattered, smaller jobs migrate to merge the
// holes. Failing that, a job takes a slower layout, or what it held before, or nothing.
func (d *Draft) Arrange(wants []Want) {
	var staying, moving []int
	for i, want := range wants {
		switch {
		case d.fixed[i] || want.Options == nil:
		case want.Stay:
			d.Set(i, d.Jobs[i].Current)
			staying = append(staying, i)
		default:
			moving = append(moving, i)
		}
	}
	slices.SortStableFunc(moving, func(a, b int) int { return wants[b].gpus() - wants[a].gpus() })
	for _, i := range moving {
		placed := d.Place(i, Good(wants[i].Options)) || d.migrateFor(i, wants, staying) || d.Place(i, wants[i].Options)
		if !placed && d.Ledger.Fits(d.Jobs[i].Current) {
			d.Set(i, d.Jobs[i].Current)
		}
	}
	for _, i := range staying {
		d.repack(i, wants[i])
	}
}

func (d *Draft) migrateFor(i int, wants []Want, staying []int) bool {
	want := wants[i]
	var smaller []int
	for _, other := range staying {
		if wants[other].Options[0].Type == want.Options[0].Type && wants[other].gpus() < want.gpus() {
			smaller = append(smaller, other)
		}
	}
	// Jobs beside the largest holes go first, as the fewest of them have to move.
	hole := func(job int) int { return d.Ledger.FreeOn(d.Holding(job).Shares[0].Node) }
	slices.SortStableFunc(smaller, func(a, b int) int { return cmp.Or(hole(b)-hole(a), wants[a].gpus()-wants[b].gpus()) })
	return d.Try(func() bool {
		displaced, ok := d.Displace(i, Good(want.Options), smaller)
		slices.SortStableFunc(displaced, func(a, b int) int { return wants[b].gpus() - wants[a].gpus() })
		for _, other := range displaced {
			ok = ok && d.Place(other, Good(wants[other].Options))
		}
		return ok
	})
}

// repack moves a job that was left on a slow layout to a good one, if one is now free.
func (d *Draft) repack(i int, want Want) {
	good := Good(want.Options)
	if len(good) == len(want.Options) {
		return
	}
	if step, _ := d.Jobs[i].Menu.Step(d.Cluster, d.Holding(i)); step > layoutTolerance*good[0].Step {
		d.Try(func() bool {
			d.Set(i, sched.Allocation{})
			return d.Place(i, good)
		})
	}
}

// Place gives a job that holds nothing the first of the options that fits.
func (d *Draft) Place(i int, options []*sched.Option) bool {
	a, ok := find(d.Ledger, options)
	if ok {
		d.Set(i, a)
	}
	return ok
}

// Displace is Place, but takes the GPUs of as many victims as it must, in order. It returns those
// that it has left with nothing. Call it within Try, as a failure leaves all the victims so.
func (d *Draft) Displace(i int, options []*sched.Option, victims []int) (displaced []int, ok bool) {
	var evicted []change
	for !d.Place(i, options) {
		if len(evicted) == len(victims) {
			return nil, false
		}
		victim := victims[len(evicted)]
		evicted = append(evicted, change{victim, d.Holding(victim)})
		d.Set(victim, sched.Allocation{})
	}
	for _, c := range slices.Backward(evicted) {
		if d.Ledger.Fits(c.before) {
			d.Set(c.job, c.before)
		} else {
			displaced = append(displaced, c.job)
		}
	}
	return displaced, true
}

// Backfill gives a job that holds nothing what it had, or else the fastest of the sizes that fits.
// It uses the GPUs that are left when a count of them turned out not to fit the nodes.
func (d *Draft) Backfill(i int, sizes iter.Seq[*sched.Size]) {
	if d.Holding(i).Held() {
		return
	}
	if current := d.Jobs[i].Current; current.Held() && d.Ledger.Fits(current) {
		d.Set(i, current)
		return
	}
	var options []*sched.Option
	for size := range sizes {
		if size.GPUs <= d.Ledger.Free(size.Type) {
			options = append(options, Good(size.Options)...)
		}
	}
	SortFastestFirst(options)
	d.Place(i, options)
}

func find(ledger *sched.Ledger, options []*sched.Option) (sched.Allocation, bool) {
	for _, option := range options {
		if a, ok := ledger.Find(option); ok {
			return a, true
		}
	}
	return sched.Allocation{}, false
}
