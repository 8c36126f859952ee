package plan

import (
	"cmp"
	"fmt"
	"slices"
	"sync"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
)

// OptionSet says which options to list.
type OptionSet struct {
	MaxGPUs        int // 0 for no limit
	Offload, Mixed bool
	Profile        *cost.Profile // nil for the default
	Cache          *Cache        // optional
}

// offloadSteps are the CPU counts at which offloading is offered.
var offloadSteps = []int{2, 4, 8, 16}

// Options lists a job's worthwhile options under any parallel plan: the best for each type and size;
// offloading where it beats that; and gangs with as many GPUs of each of several types, where they beat
// every part of themselves.
func Options(w cost.Workload, c *cluster.Cluster, o OptionSet) []sched.Option {
	search := Search{Workload: w, Profile: o.Profile, Cache: o.Cache, Allows: func(p cost.Plan) bool { return Common(p) && p.OffloadCPUs == 0 }}
	s, most := search.start(), cmp.Or(o.MaxGPUs, cluster.MaxGPUs)
	// The mixed gangs take about as long as all the others, and are searched beside them.
	var mixedGangs []Candidate
	var mixing sync.WaitGroup
	if o.Mixed {
		mixing.Go(func() { mixedGangs = search.start().evenMixtures(c, most) })
	}
	var found []Candidate
	keep := func(c, rival Candidate) {
		if c.found() && c.Fits() && c.Beats(&rival.Estimate) {
			found = append(found, c)
		}
	}
	for _, gang := range s.gangs(c, most) {
		plain := s.remember("best", gang.Hardware, func() Candidate { return s.best(gang.Hardware) })
		keep(plain, Candidate{})
		if o.Offload {
			for _, offloaded := range s.offloaded(gang.Hardware) {
				keep(offloaded, plain)
			}
		}
	}
	mixing.Wait()
	for _, mixed := range mixedGangs {
		var rival Candidate
		for _, other := range found {
			if within(other.Hardware, mixed.Hardware) {
				rival.consider(other)
			}
		}
		keep(mixed, rival)
	}
	options := make([]sched.Option, len(found))
	for i := range found {
		options[i] = found[i].option(c)
	}
	return options
}

// offloaded returns the best plan at each CPU count that the nodes can give.
func (s *searcher) offloaded(h cost.Hardware) []Candidate {
	var found []Candidate
	offloading, last := *s, 0
	offloading.allows = func(p cost.Plan) bool { return p.OffloadCPUs > 0 }
	for _, offloading.offloadCPUs = range offloadSteps {
		if cpus, host := offloading.cpus(h), h.Nodes[0].Host; cpus > last && (host.CPUs == 0 || host.CPUs >= h.Nodes[0].GPUs) {
			last = cpus
			found = append(found, s.remember(fmt.Sprint("offload", cpus), h, func() Candidate { return offloading.best(h) }))
		}
	}
	return found
}

// evenMixtures returns the best plan on each gang that has as many GPUs of every type in it.
func (s *searcher) evenMixtures(c *cluster.Cluster, most int) []Candidate {
	var found []Candidate
	// A menu must be quick, so its mixed pipelines have one or two stages a type, and are not interleaved.
	quick := *s
	quick.mostWidths, quick.allows = 2, func(p cost.Plan) bool { return p.Chunks <= 1 && s.allows(p) }
	for _, pools := range mixtures(s.mixable(c)) {
		for each := 1; each*len(pools) <= most; each *= 2 {
			counts := slices.Repeat([]int{each}, len(pools))
			if h, ok := gather(pools, counts, 1, c.MixedNetwork); ok {
				found = append(found, s.remember("mixed", h, func() Candidate { return quick.bestMixed(pools, counts, c.MixedNetwork) }))
			}
		}
	}
	return found
}

func (c *Candidate) option(of *cluster.Cluster) sched.Option {
	o := sched.Option{Plan: c.String(), Step: c.Step, PerGPU: cluster.Host{CPUs: c.OffloadCPUs, Memory: c.HostMemory}}
	for _, n := range slices.SortedStableFunc(slices.Values(c.Hardware.Nodes), func(a, b cost.Nodes) int { return b.GPUs - a.GPUs }) {
		o.Layout = append(o.Layout, slices.Repeat([]int{n.GPUs}, n.Count)...)
		o.Types = append(o.Types, slices.Repeat([]int{of.TypeNamed(n.GPU.Name)}, n.Count)...)
	}
	o.Type = o.Types[0]
	if len(c.Hardware.Nodes) == 1 {
		o.Types = nil
	}
	return o
}
