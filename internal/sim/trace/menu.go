package trace

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// shape is all that a job's menu depends on.
type shape struct {
	gpus, nodes int
	types       string
}

type shapeMenu struct {
	*sched.Menu  // nil if the cluster cannot hold the job
	request      sched.Request
	typesLacking bool // the cluster has none of the types that the job names
}

// hardware is a cluster as the assumptions see it.
type hardware struct {
	*cluster.Cluster
	Assumptions
	names   cluster.Names
	nodes   [][]int   // by type, the GPUs of each node, largest first
	speeds  []float64 // by type
	average float64
}

func newHardware(target Target, a Assumptions) *hardware {
	c := target.Cluster
	h := &hardware{Cluster: c, Assumptions: a, names: target.Names, nodes: make([][]int, len(c.Types)), speeds: make([]float64, len(c.Types)), average: 1}
	for _, node := range c.Nodes {
		h.nodes[node.Type] = append(h.nodes[node.Type], node.GPUs)
	}
	for _, name := range slices.Sorted(maps.Keys(a.Speeds)) {
		for _, kind := range h.typesNamed(name) {
			h.speeds[kind] = a.Speeds[name]
		}
	}
	for kind, gpu := range c.Types {
		cluster.Layout(h.nodes[kind]).Sort()
		if a.PeakSpeeds {
			h.speeds[kind] = sched.PeakSpeed(gpu)
		}
	}
	var total, counted float64
	for kind, gpus := range cmp.Or(target.Before, c).Capacity() {
		if h.speeds[kind] > 0 {
			total += h.speeds[kind] * float64(gpus)
			counted += float64(gpus)
		}
	}
	if counted > 0 {
		h.average = total / counted
	} else if a.PeakSpeeds { // no type has figures to compare by
		h.PeakSpeeds = false
		clear(h.speeds)
	}
	for kind := range h.speeds {
		h.speeds[kind] = cmp.Or(h.speeds[kind], h.average)
	}
	return h
}

// CheckSpeeds refuses a speed for a type that none of the clusters has.
func (a Assumptions) CheckSpeeds(names cluster.Names, clusters []*cluster.Cluster) error {
	all := &hardware{Cluster: &cluster.Cluster{}, names: names}
	for _, c := range clusters {
		all.Types = append(all.Types, c.Types...)
	}
	for _, name := range slices.Sorted(maps.Keys(a.Speeds)) {
		if len(all.typesNamed(name)) == 0 {
			known := slices.Compact(slices.Sorted(slices.Values(all.TypeNames())))
			return fmt.Errorf("--gpu-speeds names %s, which the cluster lacks; %s", input.Quote(name), input.Suggest(name, known))
		}
	}
	return nil
}

// typesNamed returns the types that the site calls by a name, or else all that it can mean.
func (h *hardware) typesNamed(name string) []int {
	var called, meant []int
	known, _ := h.names.Of(name)
	same := func(own string) bool { return cluster.SameName(own, name) }
	for kind, gpu := range h.Types {
		if same(gpu.Name) || slices.ContainsFunc(gpu.Aliases, same) {
			called = append(called, kind)
		} else if gpu.Matches(known) {
			meant = append(meant, kind)
		}
	}
	if called == nil {
		return meant
	}
	return called
}

func (h *hardware) menu(s shape) *shapeMenu {
	var own []int
	for name := range splitTypes(s.types) {
		own = append(own, h.typesNamed(name)...)
	}
	slices.Sort(own)
	own = slices.Compact(own)
	m := &shapeMenu{request: sched.Request{GPUs: s.gpus}, typesLacking: s.types != "" && len(own) == 0}
	recorded, memory := h.recordedOn(s.types, own)
	var options []sched.Option
	for kind, gpu := range h.Types {
		mayMove := h.SpeedsDiffer() && gpu.Memory >= memory
		if len(own) == 0 || slices.Contains(own, kind) || mayMove {
			options = append(options, h.options(s, kind, recorded/h.speeds[kind])...)
		}
	}
	menu := sched.NewMenu(options)
	if len(own) == 1 {
		m.request.Type = h.Types[own[0]].Name
	}
	if m.request.Fastest(h.Cluster, menu) == nil {
		m.request.Type = ""
	}
	if m.request.Fastest(h.Cluster, menu) != nil {
		m.Menu = menu
	}
	return m
}

// recordedOn returns the speed of the GPUs on which a job took its recorded time, and their least memory.
func (h *hardware) recordedOn(name string, own []int) (speed float64, memory units.Bytes) {
	if len(own) == 0 {
		known, _ := h.names.Of(name)
		if gpu, ok := cluster.Builtin().Find(known); ok && h.PeakSpeeds {
			return sched.PeakSpeed(gpu), 0
		}
		return h.average, 0
	}
	memory = h.Types[own[0]].Memory
	for _, kind := range own {
		speed += h.speeds[kind]
		memory = min(memory, h.Types[kind].Memory)
	}
	return speed / float64(len(own)), memory
}

// options lists the ways to run on one type, where a step at the recorded size takes this long.
func (h *hardware) options(s shape, kind int, step float64) (options []sched.Option) {
	add := func(gpus, nodes int, speed float64) {
		for _, layout := range layouts(h.nodes[kind], gpus, nodes) {
			options = append(options, sched.Option{Type: kind, Vendor: h.Types[kind].Vendor(), Layout: layout, Plan: "traced", Step: units.Seconds(step / speed)})
		}
	}
	add(s.gpus, s.nodes, 1)
	for factor, last := 2, s.gpus; factor <= h.Resize && !h.Rigid; factor *= 2 {
		add(s.gpus*factor, 0, math.Pow(2*h.Scaling, math.Log2(float64(factor))))
		if fewer := (s.gpus + factor - 1) / factor; fewer < last {
			add(fewer, 0, float64(fewer)/float64(s.gpus))
			last = fewer
		}
	}
	return options
}

// layouts puts a gang on as few of these nodes as can hold it, on nodes of the usual size, and evenly on as many as it really had.
func layouts(nodes []int, gpus, recordedNodes int) (found []cluster.Layout) {
	if len(nodes) == 0 {
		return nil
	}
	widths := []int{nodes[0], nodes[len(nodes)/2]}
	if recordedNodes > 1 {
		widths = append(widths, (gpus+recordedNodes-1)/recordedNodes)
	}
	for _, width := range widths {
		var layout cluster.Layout
		left := gpus
		for i := 0; i < len(nodes) && left > 0 && nodes[i] > 0; i++ {
			layout = append(layout, min(left, width, nodes[i]))
			left -= layout[i]
		}
		if left == 0 && width > 0 && !slices.ContainsFunc(found, func(other cluster.Layout) bool { return slices.Equal(other, layout) }) {
			found = append(found, layout)
		}
	}
	return found
}
