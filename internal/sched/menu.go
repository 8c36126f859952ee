package sched

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/units"
)

// Option is one way to run a job. Only plans that fit in memory become options.
type Option struct {
	Type   int // index into Cluster.Types
	Layout cluster.Layout
	// Types is set for a plan made for unlike GPUs. It has the type of each entry of Layout, and Type is its first.
	Types []int
	Plan  string
	Step  units.Seconds
	// PerGPU is the CPUs and host memory that the plan needs beside each of its GPUs.
	PerGPU cluster.Host
}

// Size gathers a menu's options on one number of GPUs of one type.
type Size struct {
	Type, GPUs int
	// Options has the best plan for each layout, fastest first.
	Options []*Option
}

// Menu is a job's options. It is never changed once made, so jobs can share one.
type Menu struct {
	Options []Option // fastest first
	Sizes   []Size   // by type, then GPUs
	byPlan  map[planOnType][]*Option
}

type planOnType struct {
	plan       string
	kind, gpus int
}

// NewMenu indexes a copy of the options.
func NewMenu(options []Option) *Menu {
	m := &Menu{Options: slices.Clone(options), byPlan: map[planOnType][]*Option{}}
	slices.SortStableFunc(m.Options, func(a, b Option) int {
		return cmp.Or(cmp.Compare(a.Step, b.Step), a.Layout.GPUs()-b.Layout.GPUs(), len(a.Layout)-len(b.Layout))
	})
	for i := range m.Options {
		option := &m.Options[i]
		key := planOnType{option.Plan, option.Type, option.Layout.GPUs()}
		m.byPlan[key] = append(m.byPlan[key], option)

		at, found := slices.BinarySearchFunc(m.Sizes, key, func(s Size, key planOnType) int {
			return cmp.Or(s.Type-key.kind, s.GPUs-key.gpus)
		})
		if !found {
			m.Sizes = slices.Insert(m.Sizes, at, Size{Type: key.kind, GPUs: key.gpus})
		}
		if size := &m.Sizes[at]; withLayout(size.Options, option.Layout) == nil {
			size.Options = append(size.Options, option)
		}
	}
	return m
}

// Step returns an allocation's step time, if the menu has it. A gang may mix types that each list
// its layout and plan, and then runs at the pace of the slowest.
func (m *Menu) Step(c *cluster.Cluster, a Allocation) (step units.Seconds, ok bool) {
	layout, last := a.Layout(), -1
	for _, share := range a.Shares {
		if kind := c.Nodes[share.Node].Type; kind != last {
			option := withLayout(m.byPlan[planOnType{a.Plan, kind, layout.GPUs()}], layout)
			if option == nil {
				return 0, false
			}
			step, last = max(step, option.Step), kind
		}
	}
	return step, a.Held()
}

func withLayout(options []*Option, layout cluster.Layout) *Option {
	for _, option := range options {
		if slices.Equal(option.Layout, layout) {
			return option
		}
	}
	return nil
}
