package shard

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/units"
)

// Section is a part of a program that one block runs, or that each of several runs alike.
type Section struct {
	Blocks []string `json:"blocks,omitempty"`
	Lines  []Line   `json:"lines"`
}

// Line is a collective, or an operator that has parameters, multiplies matrices or has no rule.
type Line struct {
	// Module is the operator's module, within its block.
	Module string `json:"module,omitempty"`
	// Does names the operator or the collective.
	Does string `json:"does"`
	// From and To are the properties of the operands and results.
	From []string `json:"from"`
	To   []string `json:"to"`
	// Pieces is what each rank holds of the split dimension, if there is one.
	Pieces  []int         `json:"pieces,omitempty"`
	Traffic units.Seconds `json:"traffic_s,omitempty"`
	Factors bool          `json:"sufficient_factors,omitempty"`
	// Summed is set if the gradient of one of its parameters is all-reduced.
	Summed bool `json:"gradient_all_reduce,omitempty"`
	NoRule bool `json:"no_rule,omitempty"`
}

// Outline returns the lines of the program that matter to a reader. Blocks that run alike share a section.
func (p *Program) Outline() []Section {
	l := p.listing
	var runs, sections []Section
	for _, in := range l.instructions {
		line, shown := l.line(in)
		if !shown {
			continue
		}
		block := ""
		if in.op >= 0 {
			block = l.ops[in.op].block
			line.Module = strings.TrimPrefix(strings.TrimPrefix(l.ops[in.op].module, block), ".")
		}
		if len(runs) == 0 || runs[len(runs)-1].Blocks[0] != block {
			runs = append(runs, Section{Blocks: []string{block}})
		}
		runs[len(runs)-1].Lines = append(runs[len(runs)-1].Lines, line)
	}
	seen := map[string]int{}
	for _, run := range runs {
		// A lone line is no shorter for being folded, and reads better in its place.
		key := fmt.Sprint(run.Lines)
		if at, ok := seen[key]; run.Blocks[0] == "" {
			sections = append(sections, Section{Lines: run.Lines})
		} else if ok && (len(run.Lines) > 1 || at == len(sections)-1) {
			sections[at].Blocks = append(sections[at].Blocks, run.Blocks[0])
		} else {
			seen[key] = len(sections)
			sections = append(sections, run)
		}
	}
	return sections
}

func (l *listing) line(in instruction) (line Line, shown bool) {
	if in.rule == nil {
		line = Line{Does: in.collective(), From: []string{in.from.String()}, To: []string{in.to.String()}, Traffic: units.Seconds(in.seconds)}
		if by := cmp.Or(in.to.split, in.from.split); by != nil {
			line.Pieces = by.sizes
		}
		if l.tensors[in.tensor].role == parameter {
			line.Does += " of weights"
		}
		return line, in.seconds > 0
	}
	o, r := &l.ops[in.op], in.rule
	line = Line{Does: o.name, Factors: r.factors, NoRule: o.letters == nil}
	for port, t := range o.in {
		line.From = append(line.From, l.place(r.needs[port]).String())
		if stored := l.stored[t]; stored != nil {
			shown = true
			line.Summed = line.Summed || l.gradientAllReduce(&l.tensors[t], stored.gives[0].property) > 0
		}
	}
	for _, f := range r.gives {
		line.To = append(line.To, l.place(f).String())
	}
	if by := l.split(r.cut); by != nil {
		line.Pieces = slices.Clone(by.sizes)
		if r.factors {
			gathers := l.factors(l.Graph, o, by)
			line.Traffic = units.Seconds(gathers[0].seconds + gathers[1].seconds)
		}
	}
	return line, shown || !o.given && (o.flops > 0 || line.NoRule)
}

func (in instruction) collective() string {
	switch {
	case in.from.property == in.to.property:
		return "all-to-all"
	case in.from.property == gathered && in.grouped:
		return "grouped broadcast"
	case in.from.property == gathered:
		return "all-gather"
	case in.to.property == identical:
		return "all-reduce"
	case in.grouped:
		return "grouped reduce"
	}
	return "reduce-scatter"
}

func (p placed) String() string {
	switch p.property {
	case gathered:
		return fmt.Sprintf("G%d", p.dim)
	case reduced:
		return "R"
	default:
		return "I"
	}
}
