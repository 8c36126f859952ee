package shard

import (
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/floats/scalar"
	"pgregory.net/rapid"
)

func near(a, b float64) bool { return scalar.EqualWithinRel(a, b, 1e-6) }

// leastAfter tries every way to finish a program. On the way it checks that the heuristic never overestimates.
func leastAfter(t *rapid.T, s *search, chosen choice, c clocks, rest float64) float64 {
	at := len(chosen)
	if at == len(s.nodes) {
		return slices.Max(c)
	}
	least := math.Inf(1)
	for rule := range s.rules[at] {
		longer, later := append(chosen, uint8(rule)), slices.Clone(c) //nolint:gocritic // each rule overwrites the last
		ruleOf := func(node int) int { return int(longer[node]) }
		s.advance(later, at, rule, ruleOf)
		if !math.IsInf(later[0], 1) {
			least = min(least, leastAfter(t, s, longer, later, rest-s.rest.sum(s.rest.made[at], ruleOf)+s.rest.sum(s.rest.waiting[at], ruleOf)))
		}
	}
	if promised := floats.Dot(s.weights, c) + rest; promised > least*(1+1e-6) {
		t.Fatalf("after %v, the heuristic promises %g and the best is %g", chosen, promised, least)
	}
	return least
}

func TestSearchFindsWhatExhaustiveSearchFinds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := randomGraph(t, 3)
		m := randomRig(t).machine(g)
		costModel := newCostModel(newSpace(g), newLayout(m, uniformRatios(g, m.bySpeed())), memoryPenalty{})
		s := newSearch(costModel, m)
		if rapid.Bool().Draw(t, "divided tables") {
			s.rest = newHeuristic(costModel, 1, func(byKind []float64) float64 { return floats.Dot(s.weights, byKind) })
		}
		least := leastAfter(t, s, nil, make(clocks, s.kinds), s.rest.start)
		check := func(name string, toBeat choice) {
			if found, bound := s.run(toBeat); !near(costModel.total(found), least) || !near(bound, least) {
				t.Fatalf("%s: found %g with a bound of %g, and the best is %g", name, costModel.total(found), bound, least)
			}
		}
		check("as it is used", costModel.greedy())
		s.beam = math.MaxInt
		first := make(choice, len(s.nodes)) // each node's first rule
		check("with a poor program to beat", first)
		s.rest = &heuristic{costModel: costModel, waiting: make([][]*table, len(s.nodes)), made: make([][]*table, len(s.nodes))}
		check("with a heuristic of zero", first)
	})
}

func TestANarrowBeamStillBoundsTheBest(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := randomGraph(t, 12)
		m := randomRig(t).machine(g)
		costModel := newCostModel(newSpace(g), newLayout(m, uniformRatios(g, m.bySpeed())), memoryPenalty{})
		s := newSearch(costModel, m)
		best, _ := s.run(costModel.greedy())
		s.beam = rapid.IntRange(0, 2).Draw(t, "beam")
		found, bound := s.run(costModel.greedy())
		if bound > costModel.total(best)*(1+1e-6) || costModel.total(found) > costModel.total(costModel.greedy())*(1+1e-6) {
			t.Fatalf("found %g with a bound of %g, and the best is %g", costModel.total(found), bound, costModel.total(best))
		}
	})
}

func TestEachStepHasWhatItNeeds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		g := randomGraph(t, 12)
		p := randomRig(t).synthesise(g).program().listing
		type fact struct {
			tensor int
			placed
		}
		known := map[fact]bool{}
		for i, r := range p.stored {
			known[fact{i, placed{}}] = g.tensors[i].role == batchInput
			if r != nil {
				known[fact{i, p.place(r.gives[0])}] = true
			}
		}
		for _, in := range p.instructions {
			if in.rule == nil {
				known[fact{in.tensor, in.to}] = known[fact{in.tensor, in.from}]
				continue
			}
			for port, form := range slices.Concat(in.rule.needs, in.rule.gives) {
				own := fact{g.ops[in.op].tensors()[port], p.place(form)}
				known[own] = known[own] || port >= len(in.rule.needs)
				if !known[own] {
					t.Fatalf("operator %d lacks %v", in.op, own)
				}
			}
		}
		if !known[fact{g.loss, placed{property: reduced}}] {
			t.Fatal("the loss does not end as partial sums")
		}
	})
}

func TestNoRuleTakesPartialSumsThroughACurveOrSplitsWhatIsNormalised(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newSpace(randomGraph(t, 12))
		for _, n := range s.nodes {
			for _, r := range n.rules {
				if n.nodeKind != computes {
					break
				}
				name, need := s.ops[n.subject].name, r.needs[0]
				if need.property == reduced && name != "add" && name != "sum" || name == "softmax" && need.dim == 1 || name == "odd" && need != (form{}) {
					t.Fatalf("%s has the rule %+v", name, r)
				}
			}
		}
	})
}

func TestTablesGrowOnlyWithDepth(t *testing.T) {
	size := func(blocks int) (values int) {
		g := mlp(64, 64, blocks)
		m := rig{speeds: []float64{2e9, 1e9}, bandwidth: 1e9}.machine(g)
		costModel := newCostModel(newSpace(g), newLayout(m, uniformRatios(g, m.bySpeed())), memoryPenalty{})
		for _, made := range slices.Concat(newSearch(costModel, m).rest.made...) {
			values += len(made.values)
		}
		return values
	}
	if short, long := size(20)-size(10), size(200)-size(190); short != long {
		t.Errorf("ten blocks add %d values to a shallow model, and %d to a deep one", short, long)
	}
}

func TestAWideGraphIsSearchedWithinBounds(t *testing.T) {
	s := newSketch(map[rune]int{'b': 30, 'i': 64, 'o': 100})
	stem := s.linear(s.input("bo"), "i")
	var branches []string
	for range 60 {
		branches = append(branches, s.linear(stem, "o"))
	}
	// Every branch meets two others, so no order keeps few of them alive.
	sum := branches[0]
	for i, x := range branches {
		sum = s.add(sum, s.relu(s.add(x, branches[(i*7+3)%len(branches)])))
	}
	found := rig{speeds: []float64{3e9, 1e9, 1e9}, latency: 1e-6, bandwidth: 1e10}.synthesise(s.graph(sum))
	if p := found.program(); p.Step > p.Proportional.Step || p.Gap == 0 {
		t.Errorf("got %v beside %v for data parallelism, with a gap of %g", p.Step, p.Proportional.Step, p.Gap)
	}
}
