package shard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
)

const programVersion = 1

type storedJSON struct {
	Name  string `json:"name"`
	Shape []int  `json:"shape"`
	Form  string `json:"form"`
}

// stepJSON is a rule of an operator, or a move of a tensor. A form is I, R, or G with a dimension and a split, as in G1:0.
type stepJSON struct {
	Op      *int   `json:"op,omitempty"`
	Letter  string `json:"letter,omitempty"`
	Split   *int   `json:"split,omitempty"`
	Partial []int  `json:"partial,omitempty"`
	// Factors says of each factor whether it is gathered by grouped broadcasts.
	Factors []bool `json:"factors,omitempty"`

	Tensor  string `json:"tensor,omitempty"`
	From    string `json:"from,omitempty"`
	To      string `json:"to,omitempty"`
	Grouped bool   `json:"grouped,omitempty"`
}

// splitNumbers numbers splits by their sizes.
type splitNumbers [][]int

func (n *splitNumbers) of(s *split) int {
	if at := slices.IndexFunc(*n, func(sizes []int) bool { return slices.Equal(sizes, s.sizes) }); at >= 0 {
		return at
	}
	*n = append(*n, s.sizes)
	return len(*n) - 1
}

func (n *splitNumbers) form(p placed) string {
	if p.property != gathered {
		return p.String()
	}
	return fmt.Sprintf("%s:%d", p, n.of(p.split))
}

// JSON returns the file that the Python package runs. It needs no graph beside it.
func (p *Program) JSON() []byte {
	var splits splitNumbers
	var stored []storedJSON
	var steps []stepJSON
	l := p.listing
	for t, r := range l.stored {
		if r != nil {
			stored = append(stored, storedJSON{l.tensors[t].name, append([]int{}, l.tensors[t].shape...), splits.form(l.place(r.gives[0]))})
		}
	}
	for _, in := range l.instructions {
		if in.rule != nil {
			steps = append(steps, l.ruleJSON(in, &splits))
		} else if !in.from.same(in.to) {
			steps = append(steps, stepJSON{Tensor: l.tensors[in.tensor].name, From: splits.form(in.from), To: splits.form(in.to), Grouped: in.grouped})
		}
	}
	var out bytes.Buffer
	fingerprint, _ := json.Marshal(l.fingerprint) // a string always encodes
	fmt.Fprintf(&out, `{"format":"motley-program","version":%d,"fingerprint":%s,"batch":%d,"devices":%d`, programVersion, fingerprint, l.Batch, l.devices)
	writeList(&out, "splits", splits)
	writeList(&out, "parameters", stored)
	writeList(&out, "steps", steps)
	return append(out.Bytes(), "}\n"...)
}

func (l *listing) ruleJSON(in instruction, splits *splitNumbers) stepJSON {
	r := in.rule
	step := stepJSON{Op: new(in.op), Partial: r.partial}
	if r.letter != 0 {
		step.Letter, step.Split = string(r.letter), new(splits.of(l.split(r.cut)))
	}
	if r.factors {
		gathers := l.factors(l.Graph, &l.ops[in.op], l.split(r.cut))
		step.Factors = []bool{gathers[0].grouped, gathers[1].grouped}
	}
	return step
}

// writeList puts each item on its own line.
func writeList[T any](out *bytes.Buffer, name string, items []T) {
	fmt.Fprintf(out, ",\n%q:[", name)
	separator := ""
	for _, item := range items {
		line, _ := json.Marshal(item) // plain data always encodes
		fmt.Fprintf(out, "%s\n%s", separator, line)
		separator = ","
	}
	out.WriteString("\n]")
}
