package cost

import (
	"cmp"
	_ "embed"
	"maps"
	"slices"
	"sync"

	"github.com/motley-scheduler/motley/internal/input"
)

// Profile is the fitted part of the cost model.
type Profile struct {
	Constants   [constants]float64
	Generations map[string]Kernels
	// Speeds has a factor for each GPU type that the profile was calibrated on.
	Speeds map[string]float64
	// Devices has the types that were measured. Its values are shared between clones, and never changed.
	Devices map[string]*Device
	// Links has the types whose links nccl-tests measured.
	Links map[string]Links
	// Time and Memory are the ranges of its predictions on those types.
	Time, Memory Range
}

// Links is what nccl-tests measured of one type of GPU, in bytes a second. Each takes the place of
// the datasheet's or the cluster's figure, unless it is zero.
type Links struct {
	Inside  float64 `json:"inside_bytes_per_s,omitempty"`  // between the GPUs of a node
	Network float64 `json:"network_bytes_per_s,omitempty"` // between nodes, for each GPU of a node
}

// Range is the factors of a prediction between which four measurements in five are expected to fall.
type Range struct {
	Low  float64 `json:"low"`
	High float64 `json:"high"`
}

//go:embed default.json
var defaultJSON string

var defaultProfile = sync.OnceValue(func() *Profile {
	profile, err := ReadProfile(input.NewFile("default.json", defaultJSON))
	if err != nil {
		panic(err)
	}
	return profile
})

// OrDefault returns the profile or, if it is nil, the one that ships with Motley. Callers must not change that one.
func (p *Profile) OrDefault() *Profile {
	if p == nil {
		return defaultProfile()
	}
	return p
}

// Unfitted returns a profile of first guesses, which is where the default one is fitted from.
func Unfitted() *Profile {
	p := &Profile{Generations: map[string]Kernels{}, Speeds: map[string]float64{}, Devices: map[string]*Device{}, Links: map[string]Links{}, Time: Range{1, 1}, Memory: Range{1, 1}}
	for i, d := range Definitions {
		p.Constants[i] = d.Guess
	}
	return p
}

// Clone returns a copy that may be changed.
func (p *Profile) Clone() *Profile {
	clone := *p.OrDefault()
	clone.Generations, clone.Speeds, clone.Devices = maps.Clone(clone.Generations), maps.Clone(clone.Speeds), maps.Clone(clone.Devices)
	clone.Links = maps.Clone(clone.Links)
	return &clone
}

// Kernels returns a generation's efficiencies, or the first guesses if none were fitted.
func (p *Profile) Kernels(generation string) Kernels {
	if k, ok := p.Generations[generation]; ok {
		return k
	}
	return Kernels{MatrixDefinition.Guess, AttentionDefinition.Guess}
}

// Speed returns how much faster a GPU type is than its datasheet and its generation imply.
func (p *Profile) Speed(gpu string) float64 { return cmp.Or(p.Speeds[gpu], 1) }

// Ranges returns the ranges of time and memory on this hardware. Calibration narrows them only for the types that it saw.
func (p *Profile) Ranges(h Hardware) (time, memory Range) {
	if p == nil || slices.ContainsFunc(h.Nodes, func(n Nodes) bool { return known(p.Speeds, &n.GPU) == 0 }) {
		p = defaultProfile()
	}
	return p.Time, p.Memory
}
