package calibrate

import (
	"cmp"
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// noises are the scales of an ordinary miss that are weighed against each other, from the noisiest down,
// with the share of tables that are expected to have each.
var noises = []struct{ scale, prior float64 }{{0.32, 0.01}, {0.16, 0.14}, {0.08, 0.3}, {0.04, 0.3}, {0.02, 0.25}}

// FewestRuns is how many different runs it takes to tell a difference from a mishap.
const FewestRuns = 3

// enoughRuns is how many it takes to outvote one of them, or to tell one term from another.
const enoughRuns = 5

// scepticism is the odds, before any run is seen, that a profile is best left as it is. It bounds how
// often noise alone moves one, and so it is lower where the typical miss is more than noise commonly makes.
func scepticism(misses []float64) float64 {
	const beyondNoise = 0.3
	if MedianSize(nonzero(misses)) > beyondNoise {
		return 20
	}
	return 1000
}

// explanation is one account of the runs: which knobs differ, and how noisy the runs are.
type explanation struct {
	target
	noise    float64
	profile  *cost.Profile
	evidence float64 // a logarithm
}

// explain fits the runs at each level of noise, until less is clearly too little.
func (t target) explain(from *cost.Profile, runs []Run, prior float64) []explanation {
	var all []explanation
	f := t.begin(from, runs)
	for i, noise := range noises {
		evidence := f.evidence(f.settle(noise.scale)) + math.Log(prior*noise.prior)
		all = append(all, explanation{t, noise.scale, f.profile.Clone(), evidence})
		if i > 0 && evidence < all[i-1].evidence-5 {
			break
		}
	}
	return all
}

// weigh sets the profile as it is against a fit of each of the accounts, and averages them by how probable each is. That shrinks
// few or noisy runs towards the profile. Accounts may turn only the target's knobs. It also returns the misses to expect.
func (t target) weigh(from *cost.Profile, runs []Run, accounts ...target) (*cost.Profile, []float64, Outcome) {
	before := t.turning().begin(from, runs).misses()
	outcome := Outcome{Runs: len(runs), Before: medianError(t.figures(runs, before))}
	outcome.After = outcome.Before
	if len(runs) < FewestRuns {
		return from, before, outcome
	}
	all := t.turning().explain(from, runs, scepticism(before))
	unchanged := len(all)
	for _, account := range accounts {
		all = append(all, account.explain(from, runs, 1/float64(len(accounts)))...)
	}
	shares := make([]float64, len(all))
	for i, e := range all {
		shares[i] = e.evidence
	}
	total := floats.LogSumExp(shares)
	for i := range shares {
		shares[i] = math.Exp(shares[i] - total)
	}
	if floats.Sum(shares[:unchanged]) > 0.5 {
		return from, before, outcome
	}

	moves := make([]float64, len(t.knobs))
	for j, k := range t.knobs {
		for i, e := range all {
			moves[j] += shares[i] * math.Log(k.get(e.profile)/k.get(from))
		}
	}
	profile := t.moved(from, moves)
	if len(runs) < enoughRuns {
		agreed := agreedShare(before, t.turning().begin(profile, runs).misses())
		if agreed <= 0 {
			return from, before, outcome
		}
		floats.Scale(agreed, moves)
		profile = t.moved(from, moves)
	}
	after := all[unchanged+floats.MaxIdx(shares[unchanged:])].heldOut(from, runs)
	if !helpsMost(before, after) {
		return from, before, outcome
	}
	outcome.After, outcome.Changed = medianError(t.figures(runs, after)), true
	return profile, after, outcome
}

// moved returns a copy of the profile with this much added to each knob's logarithm.
func (t target) moved(from *cost.Profile, moves []float64) *cost.Profile {
	profile := from.Clone()
	for j, k := range t.knobs {
		if math.Abs(moves[j]) > 1e-6 {
			k.set(profile, min(max(k.get(from)*math.Exp(moves[j]), k.Least), k.Most))
		}
	}
	return profile
}

// agreedShare is how much of a change every run supports: past it, one of them would be overshot.
func agreedShare(before, after []float64) float64 {
	share := 1.0
	for i := range before {
		if change := before[i] - after[i]; math.Abs(change) > 1e-6 {
			share = min(share, before[i]/change)
		}
	}
	return share
}

// helpsMost reports whether more misses shrank than grew. If not, the change rests on a few odd runs.
func helpsMost(before, after []float64) bool {
	balance := 0
	for i := range before {
		balance += cmp.Compare(math.Abs(before[i]), math.Abs(after[i]))
	}
	return balance > 0
}

// heldOut returns each run's miss under a fit that did not see it.
func (e explanation) heldOut(from *cost.Profile, runs []Run) []float64 {
	const few = 12
	folds, misses := len(runs), make([]float64, len(runs))
	if folds > few {
		folds = 3
	}
	for fold := range folds {
		var seen []Run
		for i := range runs {
			if i%folds != fold {
				seen = append(seen, runs[i])
			}
		}
		fitted := e.fit(from, seen, e.noise)
		for i := fold; i < len(runs); i += folds {
			misses[i] = e.miss(&runs[i], runs[i].Predict(fitted))
		}
	}
	return misses
}
