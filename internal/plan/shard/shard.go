package shard

import (
	"fmt"

	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// Limits on the hardware of one program.
const (
	maxDevices = 4096
	maxKinds   = 16
)

// Target is what a program is to run on.
type Target struct {
	cost.Hardware
	// Profile may be nil, for the default.
	Profile *cost.Profile
	// Mixed runs matrix products in 16 bits.
	Mixed bool
}

// Prediction is the cost of one step.
type Prediction struct {
	// Step is Compute and Traffic added up, as nothing is taken to overlap.
	Step, Compute, Traffic units.Seconds
	// Fill is the fullest device's need, as a share of its usable memory.
	Fill    float64
	Devices []Device // by rank
}

// Fits reports whether every device has enough memory.
func (p Prediction) Fits() bool { return p.Fill <= 1 }

// Device is one rank's part.
type Device struct {
	// Share is its part of the work that is split.
	Share          float64
	Memory, Usable units.Bytes
}

// Program is the fastest program that was found to fit or, if none fits, the one that comes closest.
type Program struct {
	Prediction
	// Even and Proportional are data parallelism with equal batches, and with batches in proportion to speed.
	Even, Proportional Prediction
	// Gap is 0 if the search was exact. Otherwise its beam, or saving memory, may have cost up to this share of the speed.
	Gap float64

	listing *listing
}

// Synthesise finds a program for the graph. It fails only on hardware that it cannot plan for.
func Synthesise(g *Graph, target Target) (*Program, error) {
	if gpus := target.GPUs(); gpus < 1 || gpus > maxDevices {
		return nil, fmt.Errorf("a program runs on 1 to %d devices, not %d; describe only those that it is to use", maxDevices, gpus)
	}
	var devices []device
	for _, nodes := range target.Nodes {
		if !nodes.GPU.HasFigures() {
			return nil, fmt.Errorf("the speed of %s is not known; give its figures under gpu_types in the cluster file", nodes.GPU.Name)
		}
		for range nodes.Count * nodes.GPUs {
			devices = append(devices, device{target.Profile.PlainRates(nodes.GPU, !target.Mixed), float64(nodes.GPU.Usable())})
		}
	}
	m := newMachine(g, devices, target.collectives())
	if len(m.kinds) > maxKinds {
		return nil, fmt.Errorf("a program runs on at most %d types of device, not %d; describe only those that it is to use", maxKinds, len(m.kinds))
	}
	return synthesise(g, m).program(), nil
}

// collectives caches each cost, since a model's blocks ask for the same few again and again.
func (t Target) collectives() func(cost.Collective, float64) float64 {
	var known [len(cost.CollectiveNames)]map[float64]float64
	for kind := range known {
		known[kind] = map[float64]float64{}
	}
	return func(kind cost.Collective, bytes float64) float64 {
		seconds, ok := known[kind][bytes]
		if !ok {
			seconds = float64(t.Profile.Collective(kind, t.Hardware, bytes))
			known[kind][bytes] = seconds
		}
		return seconds
	}
}

func (s *synthesis) program() *Program {
	p := &Program{Prediction: s.best.prediction(), Even: s.even.prediction(), Proportional: s.proportional.prediction()}
	p.listing = lower(s.best.space, s.best.chosen, s.best.layout)
	if s.gap > 1e-6 {
		p.Gap = s.gap
	}
	return p
}

func (c candidate) prediction() Prediction {
	p := Prediction{
		Step: units.Seconds(c.seconds), Compute: units.Seconds(c.computeSeconds()), Traffic: units.Seconds(c.trafficSeconds()),
		Fill: c.fill, Devices: make([]Device, c.devices),
	}
	var all stage
	for _, s := range c.stages {
		for _, w := range s.splits {
			all.add(load{split: w.work}, w.split)
		}
	}
	for _, kind := range c.kinds {
		for _, rank := range kind.ranks {
			own, total := 0.0, 0.0
			for _, w := range all.splits {
				seconds := w.seconds(c.kinds[0].Rates)
				own += seconds * float64(w.sizes[rank]) / float64(w.pieces)
				total += seconds
			}
			p.Devices[rank] = Device{Memory: units.Bytes(c.memory(rank)), Usable: units.Bytes(kind.memory)}
			if total > 0 {
				p.Devices[rank].Share = own / total
			}
		}
	}
	return p
}
