// Package export writes the settings that run a plan in a training framework.
package export

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// File is settings to save under a name.
type File struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Framework is what a training framework runs, as far as Motley can write its settings.
type Framework struct {
	plan.Stack
	files func(setup) []File
}

// Frameworks lists the ones that Motley knows.
var Frameworks = []Framework{motley, megatron, deepSpeed, torchTitan, accelerate}

// Files returns the settings for a plan that the framework runs. source is what the model was read from, and steps is 0 if not given.
func (f Framework) Files(w cost.Workload, c plan.Candidate, source string, steps int) []File {
	return f.files(setup{w, c, source, steps})
}

// setup is a workload and its plan.
type setup struct {
	cost.Workload
	plan.Candidate
	source string
	steps  int
}

// valueType is the precision of the arithmetic. GPUs from before bf16 use fp16.
func (s setup) valueType() string {
	switch {
	case s.FP32:
		return "fp32"
	case s.FP16 || slices.ContainsFunc(s.Hardware.Nodes, func(n cost.Nodes) bool { return !n.GPU.BF16() }):
		return "fp16"
	}
	return "bf16"
}

// pieces returns how many layers each piece of the pipeline has, in the model's order. With interleaving,
// the stages take pieces in turn.
func (s setup) pieces() []int {
	var sizes []int
	for chunk := range s.Chunks {
		for _, stage := range s.Stages {
			sizes = append(sizes, (stage.Layers+s.Chunks-1-chunk)/s.Chunks)
		}
	}
	return sizes
}

// script returns launch.sh, with notes for the user and a command whose lines are continued.
func (s setup) script(notes []string, command ...string) File {
	var text strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&text, format+"\n", args...) }
	line("#!/bin/sh")
	line("# %s: %s, predicted at %s a step.", strconv.QuoteToGraphic(s.Model.Name), s.Plan, s.Step)
	for _, note := range notes {
		line("# %s", note)
	}
	line("set -eu")
	if s.Nodes() == 1 {
		line(`NODE_RANK=0 MASTER_ADDR=127.0.0.1`)
	} else {
		line(`: "${NODE_RANK:?run this on each of %d nodes, numbered from 0}" "${MASTER_ADDR:?give the address of node 0}"`, s.Nodes())
	}
	first := 0
	for _, n := range s.Hardware.Nodes {
		if first == 0 {
			fmt.Fprintf(&text, "gpus=%d", n.GPUs)
		} else {
			fmt.Fprintf(&text, `[ "$NODE_RANK" -lt %d ] || gpus=%d`, first, n.GPUs)
		}
		if name := strconv.QuoteToGraphic(n.GPU.Name); n.Count == 1 {
			line(" # node %d has %s", first, name)
		} else {
			line(" # nodes %d to %d have %s", first, first+n.Count-1, name)
		}
		first += n.Count
	}
	line("%s", strings.Join(command, " \\\n  "))
	return File{"launch.sh", text.String()}
}

func (s setup) torchrun() string {
	return fmt.Sprintf(`torchrun --nnodes %d --nproc-per-node "$gpus" --node-rank "$NODE_RANK" --master-addr "$MASTER_ADDR" --master-port "${MASTER_PORT:-29500}"`, s.Nodes())
}

// lines are those of a command, of notes or of settings.
type lines []string

func (l *lines) add(wanted bool, format string, args ...any) {
	if wanted {
		*l = append(*l, fmt.Sprintf(format, args...))
	}
}

// firstLack returns the name of the first thing that is lacking: of those given, and then of those that every other framework lacks.
func firstLack(w *cost.Workload, gpu cluster.GPU, own ...lack) string {
	for _, l := range append(own, lack{gpu.Name == cluster.CPU, "CPU slots"}, lack{w.FP8 && gpu.FP8 == 0, "fp8 on " + gpu.Name}) {
		if l.applies {
			return l.name
		}
	}
	return ""
}

type lack struct {
	applies bool
	name    string
}
