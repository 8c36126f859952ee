package rubick

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
	"github.com/motley-scheduler/motley/internal/units"
)

// A point joins a curve only if it is this much faster than every cheaper one.
const leastStepUp = 1.01

// point is an amount of resources, and the plans that make the most of it.
type point struct {
	kind, gpus, cpus int
	options          []*sched.Option // fastest first
	speedup          float64         // of the first, over what the job asked for
}

func (p *point) within(other *point) bool {
	return p.kind == other.kind && p.gpus <= other.gpus && p.cpus <= other.cpus
}

// curve is a job's sensitivity to GPUs and CPUs: the points at which its speed steps up.
// A guaranteed job's has only plans that keep its promise.
type curve struct {
	points []*point // by type, then GPUs, then CPUs
	// baseline is the step time of what the job asked for.
	baseline units.Seconds
	// minimum is the least that keeps a guarantee, and is no more than was asked for. It is nil for best effort.
	minimum *point
}

func newCurve(state *sched.State, job *sched.Job) *curve {
	asked := job.Request.Fastest(state.Cluster, job.Menu)
	c := &curve{baseline: asked.Step}
	for _, size := range paper.Reshapes(job, func(*sched.Size) bool { return true }) {
		var points []*point
		for _, option := range size.Options {
			if job.Promise > 0 && option.Step > max(job.Promise, asked.Step) {
				break
			}
			cpus := option.PerGPU.CPUs * size.GPUs
			at, found := slices.BinarySearchFunc(points, cpus, func(p *point, cpus int) int { return p.cpus - cpus })
			if !found {
				points = slices.Insert(points, at, &point{kind: size.Type, gpus: size.GPUs, cpus: cpus, speedup: c.speedup(option.Step)})
			}
			points[at].options = append(points[at].options, option)
		}
		for _, p := range points {
			if !slices.ContainsFunc(c.points, func(cheaper *point) bool { return cheaper.within(p) && p.speedup < leastStepUp*cheaper.speedup }) {
				c.points = append(c.points, p)
			}
		}
	}
	for _, p := range c.points {
		withinRequest := p.gpus <= job.Request.GPUs && p.cpus <= asked.PerGPU.CPUs*job.Request.GPUs
		if job.Promise > 0 && withinRequest && (c.minimum == nil || cmp.Or(p.gpus-c.minimum.gpus, p.cpus-c.minimum.cpus) < 0) {
			c.minimum = p
		}
	}
	return c
}

func (c *curve) speedup(step units.Seconds) float64 { return float64(c.baseline / step) }

// slope is speedup for each GPU, and where no GPU changes hands, for each CPU. GPUs count first.
type slope struct{ gpu, cpu float64 }

func (s slope) compare(other slope) int {
	return cmp.Or(cmp.Compare(s.gpu, other.gpu), cmp.Compare(s.cpu, other.cpu))
}

// between returns the slope from one point up to another, so it looks past any flat stretch.
// A move to another type, or to a better layout of no more resources, is spread over all its GPUs.
func between(low, high *point) slope {
	gain := high.speedup - low.speedup
	switch {
	case low.kind == high.kind && high.gpus > low.gpus:
		return slope{gpu: gain / float64(high.gpus-low.gpus)}
	case low.kind == high.kind && high.gpus == low.gpus && high.cpus > low.cpus:
		return slope{cpu: gain / float64(high.cpus-low.cpus)}
	}
	return slope{gpu: gain / float64(high.gpus)}
}
