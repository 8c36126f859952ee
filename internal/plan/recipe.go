package plan

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Feature is something that a script has to support for a plan to be offered. Features are stored, so their values never change.
type Feature string

// The features.
const (
	DDP       Feature = "ddp"
	FSDP      Feature = "fsdp"
	Recompute Feature = "recompute"
	Offload   Feature = "offload"
	TP        Feature = "tp"
	PP        Feature = "pp"
	Program   Feature = "program"
	Uneven    Feature = "uneven" // replicas may have shares of unlike size
	Grow      Feature = "grow"
	Fork      Feature = "fork"
)

var allFeatures = []Feature{DDP, FSDP, Recompute, Offload, TP, PP, Program, Uneven, Grow, Fork}

// Recipe is a plan that the Python package can run, on however many workers. The zero value is plain DDP.
type Recipe struct {
	TP, PP     int // 0 where not used
	ZeRO       int // 0, 2 or 3
	MicroBatch int // 0 for a replica's whole share
	Growth     int // how many steps' samples one update takes; 0 for one
	Offload    bool
	Recompute  bool
	Uneven     bool // shares follow the speeds of unlike GPUs
	Program    bool // a synthesised program, which leaves the other fields unset
}

// Replicas returns how many copies of the model these workers make.
func (r Recipe) Replicas(workers int) int { return workers / max(1, r.TP) / max(1, r.PP) }

// Features lists what the recipe asks of a script, the most demanding first: a refusal is blamed on that one.
func (r Recipe) Features() []Feature {
	var features []Feature
	for i, used := range []bool{r.Program, r.PP > 0, r.TP > 0, r.ZeRO > 0, r.Offload, r.Recompute, r.Uneven, r.Growth > 0} {
		if used {
			features = append(features, []Feature{Program, PP, TP, FSDP, Offload, Recompute, Uneven, Grow}[i])
		}
	}
	return features
}

var shardingNames = []string{0: "ddp", 2: "zero2", 3: "fsdp"}

// labelPart is a word of a label, which stands for a number or a flag.
type labelPart struct {
	word   string
	number *int
	flag   *bool
}

func (r *Recipe) labelParts() []labelPart {
	return []labelPart{
		{"tp", &r.TP, nil}, {"pp", &r.PP, nil}, {"offload", nil, &r.Offload}, {"recompute", nil, &r.Recompute},
		{"mb", &r.MicroBatch, nil}, {"uneven", nil, &r.Uneven}, {"grow", &r.Growth, nil},
	}
}

// String returns a label such as fsdp-tp2-mb4. Labels are stored.
func (r Recipe) String() string {
	if r.Program {
		return string(Program)
	}
	label := shardingNames[r.ZeRO]
	for _, part := range r.labelParts() {
		if part.flag != nil && *part.flag {
			label += "-" + part.word
		} else if part.number != nil && *part.number > 0 {
			label += "-" + part.word + strconv.Itoa(*part.number)
		}
	}
	return label
}

// MarshalText implements encoding.TextMarshaler.
func (r Recipe) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (r *Recipe) UnmarshalText(label []byte) error {
	words := strings.Split(string(label), "-")
	*r = Recipe{ZeRO: max(0, slices.Index(shardingNames, words[0])), Program: words[0] == string(Program)}
	for _, word := range words[1:] {
		for _, part := range r.labelParts() {
			if digits, ok := strings.CutPrefix(word, part.word); ok && part.flag != nil {
				*part.flag = true
			} else if ok {
				*part.number, _ = strconv.Atoi(digits) // the comparison below catches a bad one
			}
		}
	}
	if words[0] == "" || r.String() != string(label) {
		return fmt.Errorf("%q names no plan", label)
	}
	return nil
}

// Shape names a way to run a job, in terms that outlast a change of cluster.
type Shape struct {
	GPU    string `json:"gpu"` // or several, joined by " + "
	GPUs   int    `json:"gpus"`
	Recipe Recipe `json:"plan"`
}
