package cli

import (
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/shard"
	"github.com/motley-scheduler/motley/internal/units"
)

// mostShardRows keeps the program of a model with no repeated blocks to a few screens.
const mostShardRows = 120

func (s *shardJSON) print(w io.Writer, c *cluster.Cluster) {
	say(w, "%s parameters, %s and a batch of %d, on %s\n", units.Count(s.Params), units.Plural(s.Operators, "operator"), s.Batch, c)
	s.printProgram(w)
	say(w, "\nI: whole on each device. G1: split on dimension 1. R: partial sums. Pieces are by rank.")
	if len(s.WithoutRules) > 0 {
		say(w, "No rule splits these, so each device runs them whole: %s", strings.Join(s.WithoutRules, ", "))
	}
	say(w, "")
	s.printDevices(w)
	say(w, "")
	var rows [][]any
	for i, p := range []shardStep{s.shardStep, s.Proportional, s.Even} {
		name := []string{"This program", "Data parallel, by speed", "Data parallel, even"}[i]
		row := []any{name, p.Step, fmt.Sprintf("%.2f×", p.Step/s.Step), p.Compute, p.Traffic, units.Bytes(p.MemGiB) * units.GiB, ""}
		rows = append(rows, row)
		if !p.Fits {
			row[len(row)-1] = "does not fit"
		}
	}
	printTable(w, []string{"Predicted", ">Step", ">Ratio", ">Compute", ">Traffic", ">Memory", " "}, rows)
	const inexact = "\nThe search is not exact, as it kept to a beam or had to save memory"
	if s.Gap > 0.5 { // such a bound says nothing
		say(w, inexact+".")
	} else if s.Gap > 0 {
		say(w, inexact+": another program might be up to %.1f%% faster.", math.Ceil(1000*s.Gap)/10)
	}
}

func (s *shardJSON) printProgram(w io.Writer) {
	var rows [][]any
	for _, section := range s.Program {
		within := ""
		if len(section.Blocks) > 1 {
			within, rows = "  ", append(rows, []any{describeBlocks(section.Blocks), "", "", "", ""})
		} else if len(section.Blocks) == 1 {
			within = section.Blocks[0] + "."
		}
		for _, line := range section.Lines {
			rule := fmt.Sprintf("%s → %s", repeats(line.From), repeats(line.To))
			rows = append(rows, []any{strings.TrimSuffix(within+line.Module, "."), line.Does, rule, repeats(line.Pieces), noteOn(line)})
		}
	}
	printTable(w, []string{"Module", "Does", "Rule", "Pieces", "Traffic"}, rows[:min(len(rows), mostShardRows)])
	if len(rows) > mostShardRows {
		say(w, "... and %d more lines, which --json gives", len(rows)-mostShardRows)
	}
}

func describeBlocks(blocks []string) string {
	if len(blocks) == 2 {
		return blocks[0] + " and " + blocks[1]
	}
	return fmt.Sprintf("%d blocks from %s", len(blocks), blocks[0])
}

func noteOn(line shard.Line) string {
	switch {
	case line.Factors:
		return fmt.Sprint("sufficient factors, ", line.Traffic)
	case line.Traffic > 0:
		return line.Traffic.String()
	case line.NoRule:
		return "(no rule)"
	case line.Summed:
		return "gradient all-reduce"
	}
	return ""
}

// printDevices gives neighbouring ranks that read the same one row.
func (s *shardJSON) printDevices(w io.Writer) {
	var rows [][]any
	first, last := 0, ""
	for rank, d := range s.Devices {
		row := []any{rank, d.GPU, fmt.Sprintf("%.3g%%", 100*d.Share), units.Bytes(d.MemGiB) * units.GiB, units.Bytes(d.UsableGiB) * units.GiB}
		if text := fmt.Sprint(row[1:]); text == last {
			rows[len(rows)-1][0] = fmt.Sprintf("%d-%d", first, rank)
		} else {
			rows, first, last = append(rows, row), rank, text
		}
	}
	printTable(w, []string{"Rank", "Device", ">Share", ">Memory", ">Usable"}, rows)
}
