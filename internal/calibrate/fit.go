package calibrate

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"github.com/motley-scheduler/motley/internal/cost"
)

// knob is one number of a profile that a fit may turn.
type knob struct {
	cost.Definition
	get func(*cost.Profile) float64
	set func(*cost.Profile, float64)
}

func constantKnobs(from, end int) []knob {
	var knobs []knob
	for i := from; i < end; i++ {
		knobs = append(knobs, knob{
			cost.Definitions[i],
			func(p *cost.Profile) float64 { return p.Constants[i] },
			func(p *cost.Profile, v float64) { p.Constants[i] = v },
		})
	}
	return knobs
}

func kernelKnobs(generation string) []knob {
	return []knob{{
		cost.MatrixDefinition,
		func(p *cost.Profile) float64 { return p.Kernels(generation).Matrix },
		func(p *cost.Profile, v float64) {
			p.Generations[generation] = cost.Kernels{Matrix: v, Attention: p.Kernels(generation).Attention}
		},
	}, {
		cost.AttentionDefinition,
		func(p *cost.Profile) float64 { return p.Kernels(generation).Attention },
		func(p *cost.Profile, v float64) {
			p.Generations[generation] = cost.Kernels{Matrix: p.Kernels(generation).Matrix, Attention: v}
		},
	}}
}

func speedKnob(gpu string) knob {
	return knob{
		cost.SpeedDefinition,
		func(p *cost.Profile) float64 { return p.Speed(gpu) },
		func(p *cost.Profile, v float64) { p.Speeds[gpu] = v },
	}
}

// target is a kind of measurement, and the knobs that bear on it.
type target struct {
	knobs []knob
	// miss is the logarithm of predicted over measured.
	miss func(*Run, cost.Estimate) float64
	// noise is how large a miss is ordinary, given the present ones.
	noise func(misses []float64) float64
}

// tails is the degrees of freedom of the Student's t that misses are taken to follow. It is
// low, so that a run that went wrong has little pull.
const tails = 2

// fitting is the search for the most probable profile, by damped Gauss-Newton steps on the knobs' logarithms.
type fitting struct {
	target
	runs       []Run
	profile    *cost.Profile
	predictors []*cost.Predictor
	start      []float64
	freedom    float64 // multiplies each knob's doubt
}

// fit returns a copy of the profile with the target's knobs turned to explain the runs.
func (t target) fit(from *cost.Profile, runs []Run, freedom float64) *cost.Profile {
	const mostSteps, settled = 30, 3e-3
	f := fitting{target: t, runs: runs, profile: from.Clone(), freedom: freedom}
	for i := range runs {
		f.predictors = append(f.predictors, cost.NewPredictor(runs[i].Workload, f.profile))
	}
	for _, k := range t.knobs {
		f.start = append(f.start, math.Log(k.get(f.profile)))
	}
	x := slices.Clone(f.start)
	misses, idle := f.misses(x), make([]bool, len(x))
	for range mostSteps {
		next, nextMisses := f.improve(x, misses, idle)
		moved := 0.0
		for i := range misses {
			moved = max(moved, math.Abs(misses[i]-nextMisses[i]))
		}
		if x, misses = next, nextMisses; moved < settled {
			break
		}
	}
	f.turn(x)
	return f.profile
}

// turn sets the knobs, and brings x within their bounds.
func (f *fitting) turn(x []float64) {
	for j, k := range f.knobs {
		v := min(max(math.Exp(x[j]), k.Least), k.Most)
		k.set(f.profile, v)
		x[j] = math.Log(v)
	}
}

func (f *fitting) misses(x []float64) []float64 {
	f.turn(x)
	misses := make([]float64, len(f.runs))
	for i := range f.runs {
		misses[i] = f.miss(&f.runs[i], f.predictors[i].Predict(f.runs[i].Hardware, f.runs[i].Plan))
	}
	return misses
}

// surprise is the negative logarithm of the posterior, up to a constant.
func (f *fitting) surprise(x, misses []float64, noise float64) float64 {
	total := 0.0
	for i, miss := range misses {
		total += f.runs[i].weight() * (tails + 1) / 2 * math.Log1p(miss*miss/(tails*noise*noise))
	}
	for j, k := range f.knobs {
		moved := (x[j] - f.start[j]) / (k.Doubt * f.freedom)
		total += moved * moved / 2
	}
	return total
}

// slopes is the Jacobian of the misses. A knob that moves none of them is marked idle, and not tried again.
func (f *fitting) slopes(x, misses []float64, idle []bool) *mat.Dense {
	slopes := mat.NewDense(len(misses), len(x), nil)
	for j, k := range f.knobs {
		if idle[j] {
			continue
		}
		nudge, nudged := 0.01, slices.Clone(x)
		if x[j]+nudge > math.Log(k.Most) {
			nudge = -nudge
		}
		nudged[j] += nudge
		after := f.misses(nudged)
		idle[j] = slices.Equal(after, misses) && x[j] == f.start[j]
		for i := range misses {
			slopes.Set(i, j, (after[i]-misses[i])/nudge)
		}
	}
	return slopes
}

// improve takes one step, or stays if none makes the runs more probable.
func (f *fitting) improve(x, misses []float64, idle []bool) (next, nextMisses []float64) {
	noise, slopes := f.noise(misses), f.slopes(x, misses, idle)
	curvature, descent := mat.NewSymDense(len(x), nil), mat.NewVecDense(len(x), nil)
	for j, k := range f.knobs {
		stiffness := math.Pow(k.Doubt*f.freedom, -2)
		curvature.SetSym(j, j, stiffness)
		descent.SetVec(j, stiffness*(f.start[j]-x[j]))
	}
	for i, miss := range misses {
		pull := f.runs[i].weight() * (tails + 1) / (tails*noise*noise + miss*miss)
		curvature.SymRankOne(curvature, pull, slopes.RowView(i))
		descent.AddScaledVec(descent, -pull*miss, slopes.RowView(i))
	}
	before := f.surprise(x, misses, noise)
	for damping := 1.0; damping < 1e6; damping *= 8 {
		var factors mat.Cholesky
		var step mat.VecDense
		if factors.Factorize(curvature) && factors.SolveVecTo(&step, descent) == nil {
			step.AddVec(&step, mat.NewVecDense(len(x), x))
			next = step.RawVector().Data
			if nextMisses = f.misses(next); f.surprise(next, nextMisses, noise) < before {
				return next, nextMisses
			}
		}
		for j, k := range f.knobs {
			curvature.SetSym(j, j, curvature.At(j, j)+damping*math.Pow(k.Doubt*f.freedom, -2))
		}
	}
	return x, misses
}
