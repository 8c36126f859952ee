package sim

import (
	"math"
	"math/rand/v2"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// checkpointEvery is how often a job that can resume saves, as the Python package does by default.
const checkpointEvery = 600

// outages is when each node next fails or comes back.
type outages struct {
	mtbf, repair units.Seconds
	source       *rand.Rand
	changeAt     []units.Seconds
	down         []bool
}

func newOutages(c *cluster.Cluster, options Options, from units.Seconds) *outages {
	o := &outages{mtbf: options.MTBF, repair: options.Repair, source: rand.New(rand.NewPCG(options.Seed, failureStream))}
	if o.mtbf > 0 {
		o.down = make([]bool, len(c.Nodes))
		for range c.Nodes {
			o.changeAt = append(o.changeAt, from+o.uptime())
		}
	}
	return o
}

func (o *outages) uptime() units.Seconds { return o.mtbf * units.Seconds(o.source.ExpFloat64()) }

func (o *outages) next() units.Seconds {
	if o.mtbf == 0 {
		return never
	}
	return slices.Min(o.changeAt)
}

// failNodes takes down and brings back the nodes that are due.
func (w *world) failNodes() {
	o := w.outages
	if o.next() > w.now {
		return
	}
	c := w.Scenario.Cluster.Clone()
	for node, at := range o.changeAt {
		switch {
		case at > w.now:
		case o.down[node]:
			o.down[node], o.changeAt[node] = false, w.now+o.uptime()
		default:
			o.down[node], o.changeAt[node] = true, w.now+o.repair
			w.failures++
		}
		if o.down[node] {
			c.Nodes[node].GPUs = 0
		}
	}
	w.state.Cluster = c
	for _, j := range w.active {
		w.evict(j)
	}
}

// evict ends the job's gangs on nodes that are down. If none is left, it goes back to its last checkpoint.
func (w *world) evict(j *job) {
	var spared []sched.Allocation
	for _, g := range j.holdings {
		if !slices.ContainsFunc(g.Shares, func(s sched.Share) bool { return w.outages.down[s.Node] }) {
			spared = append(spared, g.Allocation)
		}
	}
	if len(spared) == len(j.holdings) {
		return
	}
	first := j.holdings[0]
	w.hold(j, spared)
	switch {
	case len(spared) > 0:
	case j.Preemptible:
		unsaved := math.Mod(float64(max(0, w.now-first.ready)), checkpointEvery)
		j.done = max(0, j.done-unsaved/float64(first.step))
	default:
		j.done = 0
	}
}
