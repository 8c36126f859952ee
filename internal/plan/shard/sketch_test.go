package shard

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

type object = map[string]any

// sketch writes a graph whose dimensions are letters, of which b is the batch.
type sketch struct {
	lengths                 map[rune]int
	words                   map[string]string
	inputs, parameters, ops []object
	block                   string
}

func newSketch(lengths map[rune]int) *sketch {
	return &sketch{lengths: lengths, words: map[string]string{}}
}

func (s *sketch) tensor(word string, grad bool) object {
	name, shape := fmt.Sprint("t", len(s.words)), []int{}
	for _, letter := range word {
		shape = append(shape, s.lengths[letter])
	}
	s.words[name] = word
	return object{"name": name, "shape": shape, "item_bytes": 4, "grad": grad}
}

func (s *sketch) input(word string) string {
	s.inputs = append(s.inputs, s.tensor(word, false))
	return s.inputs[len(s.inputs)-1]["name"].(string)
}

func (s *sketch) parameter(word string) string {
	s.parameters = append(s.parameters, s.tensor(word, true))
	return s.parameters[len(s.parameters)-1]["name"].(string)
}

// op adds an operator that can be split on any letter but the fixed ones.
func (s *sketch) op(name, out, fixed string, more object, in ...string) string {
	var words []string
	for _, t := range in {
		words = append(words, s.words[t])
	}
	letters, made := strings.Join(words, ",")+"->"+out, s.tensor(out, true)
	for _, letter := range fixed {
		letters = strings.ReplaceAll(letters, string(letter), ".")
	}
	o := object{"op": name, "block": s.block, "in": in, "out": []object{made}, "letters": letters, "keeps": in}
	for key, value := range more {
		o[key] = value
	}
	s.ops = append(s.ops, o)
	return made["name"].(string)
}

func (s *sketch) product(x, y, out string, affine bool) string {
	flops := 2
	for letter, length := range s.lengths {
		if strings.ContainsRune(s.words[x]+s.words[y], letter) {
			flops *= length
		}
	}
	return s.op("product", out, "", object{"flops": flops, "affine": affine}, x, y)
}

// linear turns the last dimension into another.
func (s *sketch) linear(x, made string) string {
	word := s.words[x]
	return s.product(x, s.parameter(made+word[len(word)-1:]), word[:len(word)-1]+made, true)
}

func (s *sketch) relu(x string) string { return s.op("relu", s.words[x], "", nil, x) }

func (s *sketch) add(x, y string) string {
	return s.op("add", s.words[x], "", object{"linear": [][]int{{0, 1}}, "keeps": nil}, x, y)
}

func (s *sketch) graph(last string) *Graph {
	loss := s.op("sum", "", "", object{"linear": [][]int{{0}}, "keeps": nil}, last)
	text, _ := json.Marshal(object{
		"format": "motley-graph", "version": 1, "batch": s.lengths['b'],
		"inputs": s.inputs, "parameters": s.parameters, "operators": s.ops, "loss": loss,
	})
	g, err := ReadGraph(input.NewFile("sketch.json", string(text)))
	if err != nil {
		panic(err)
	}
	return g
}

// mlp has residual blocks of two layers each.
func mlp(batch, width, blocks int) *Graph {
	s := newSketch(map[rune]int{'b': batch, 'i': width, 'o': width})
	x := s.input("bi")
	for block := range blocks {
		s.block = fmt.Sprint("blocks.", block)
		x = s.add(s.linear(s.relu(s.linear(x, "o")), "i"), x)
	}
	return s.graph(x)
}

// randomGraph has branches, shared weights and operators with no rule.
func randomGraph(t *rapid.T, mostOps int) *Graph {
	length := rapid.SampledFrom([]int{2, 3, 7, 64, 500})
	s := newSketch(map[rune]int{'b': length.Draw(t, "batch"), 'i': length.Draw(t, "in"), 'o': length.Draw(t, "out")})
	weight := s.parameter("oi")
	made := []string{s.product(s.input("bi"), weight, "bo", true)}
	for range rapid.IntRange(0, mostOps).Draw(t, "ops") {
		x := made[len(made)-1]
		word, other := s.words[x], map[string]string{"bi": "o", "bo": "i"}[s.words[x]]
		switch rapid.IntRange(0, 5).Draw(t, "op") {
		case 0:
			x = s.linear(x, other)
		case 1:
			x = s.product(x, weight, "b"+other, true)
		case 2:
			x = s.relu(x)
		case 3:
			x = s.op("softmax", word, word[1:], nil, x)
		case 4:
			x = s.op("odd", word, "", object{"letters": nil}, x)
		default:
			alike := slices.DeleteFunc(slices.Clone(made), func(y string) bool { return s.words[y] != word })
			x = s.add(x, rapid.SampledFrom(alike).Draw(t, "branch"))
		}
		made = append(made, x)
	}
	return s.graph(made[len(made)-1])
}

// rig is devices of these FLOP rates, on links where every collective has one latency and bandwidth.
type rig struct {
	speeds             []float64
	latency, bandwidth float64
	memory             []float64
}

func (r rig) machine(g *Graph) *machine {
	var devices []device
	for rank, speed := range r.speeds {
		devices = append(devices, device{cost.Rates{Matrix: speed, Attention: speed, Memory: speed / 4}, 1e18})
		if r.memory != nil {
			devices[rank].memory = r.memory[rank]
		}
	}
	return newMachine(g, devices, func(_ cost.Collective, bytes float64) float64 { return r.latency + bytes/r.bandwidth })
}

func (r rig) synthesise(g *Graph) *synthesis { return synthesise(g, r.machine(g)) }

func randomRig(t *rapid.T) rig {
	return rig{
		speeds:    rapid.SliceOfN(rapid.SampledFrom([]float64{1e9, 1.7e9, 3.1e9, 11e9}), 2, 5).Draw(t, "speeds"),
		latency:   rapid.SampledFrom([]float64{0, 1e-7, 1e-5}).Draw(t, "latency"),
		bandwidth: rapid.SampledFrom([]float64{1e7, 1e9, 1e11}).Draw(t, "bandwidth"),
	}
}

func (s *synthesis) lines() (lines []Line) {
	for _, section := range s.program().Outline() {
		lines = append(lines, section.Lines...)
	}
	return lines
}
