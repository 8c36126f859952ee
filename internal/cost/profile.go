package cost

import (
	_ "embed"
	"encoding/json"
	"maps"
	"slices"
	"sync"

	"github.com/motley-scheduler/motley/internal/input"
)

const profileVersion = 1

// Profile is the fitted part of the cost model.
type Profile struct {
	Constants   [constants]float64
	Generations map[string]Kernels
	// Speeds has a factor for each GPU type that the profile was calibrated on.
	Speeds map[string]float64
	// Time and Memory are the ranges of its predictions on those types.
	Time, Memory Range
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
	p := &Profile{Generations: map[string]Kernels{}, Speeds: map[string]float64{}, Time: Range{1, 1}, Memory: Range{1, 1}}
	for i, d := range Definitions {
		p.Constants[i] = d.Guess
	}
	return p
}

// Clone returns a copy that may be changed.
func (p *Profile) Clone() *Profile {
	clone := *p.OrDefault()
	clone.Generations, clone.Speeds = maps.Clone(clone.Generations), maps.Clone(clone.Speeds)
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
func (p *Profile) Speed(gpu string) float64 {
	if speed, ok := p.Speeds[gpu]; ok {
		return speed
	}
	return 1
}

// Ranges returns the ranges of time and memory on this hardware. Calibration narrows them only for the types that it saw.
func (p *Profile) Ranges(h Hardware) (time, memory Range) {
	if p == nil || slices.ContainsFunc(h.Nodes, func(n Nodes) bool { return p.Speeds[n.GPU.Name] == 0 }) {
		p = defaultProfile()
	}
	return p.Time, p.Memory
}

// MarshalJSON writes the form that ReadProfile reads.
func (p *Profile) MarshalJSON() ([]byte, error) {
	named := map[string]float64{}
	for i, d := range Definitions {
		named[d.Name] = p.Constants[i]
	}
	return json.Marshal(struct {
		Version     int                `json:"version"`
		Time        Range              `json:"time_range"`
		Memory      Range              `json:"memory_range"`
		Speeds      map[string]float64 `json:"speeds"`
		Generations map[string]Kernels `json:"generations"`
		Constants   map[string]float64 `json:"constants"`
	}{profileVersion, p.Time, p.Memory, p.Speeds, p.Generations, named})
}

// ReadProfile reads what `motley calibrate` writes.
func ReadProfile(file *input.File) (*Profile, error) {
	document := file.JSON()
	document.Fields().Get("version").Required("1").Version(profileVersion)
	root, p := document.Fields("version", "time_range", "memory_range", "speeds", "generations", "constants"), Unfitted()
	p.Time, p.Memory = readRange(root.Get("time_range")), readRange(root.Get("memory_range"))

	var names []string
	for _, d := range Definitions {
		names = append(names, d.Name)
	}
	constants := root.Get("constants").Fields(names...)
	for i, d := range Definitions {
		p.Constants[i] = d.read(constants.Get(d.Name))
	}
	generations := root.Get("generations").Fields()
	for _, name := range generations.Names {
		f := generations.Get(name).Fields("matrix", "attention")
		p.Generations[name] = Kernels{MatrixDefinition.read(f.Get("matrix")), AttentionDefinition.read(f.Get("attention"))}
	}
	speeds := root.Get("speeds").Fields()
	for _, name := range speeds.Names {
		p.Speeds[name] = SpeedDefinition.read(speeds.Get(name))
	}
	return p, file.Err()
}

func (d Definition) read(v input.Value) float64 {
	if !v.Present() {
		v.Refuse("the profile has no value for "+d.Name, "make it again with motley calibrate")
	}
	return v.Float(d.Guess, d.Least, d.Most)
}

func readRange(v input.Value) Range {
	f := v.Required(`{"low": 0.9, "high": 1.1}`).Fields("low", "high")
	return Range{f.Get("low").Required("0.9").Float(1, 0, 1), f.Get("high").Required("1.1").Float(1, 1, 1e9)}
}
