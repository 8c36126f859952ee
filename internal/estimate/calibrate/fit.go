package calibrate

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// fitting is the search for the most probable profile, by damped Gauss-Newton steps on the knobs' logarithms.
// Misses are taken to follow Cauchy's distribution, under which even a quarter of the runs may go wrong and have little pull.
type fitting struct {
	target
	runs       []Run
	profile    *cost.Profile
	predictors []*cost.Predictor
	start, x   []float64 // the knobs' logarithms, at first and now
	idle       []bool    // knobs that move no run
	noise      float64   // the scale of an ordinary miss
}

func (t target) begin(from *cost.Profile, runs []Run) *fitting {
	f := &fitting{target: t, runs: runs, profile: from.Clone(), idle: make([]bool, len(t.knobs))}
	for i := range runs {
		f.predictors = append(f.predictors, cost.NewPredictor(runs[i].Workload, f.profile))
	}
	for _, k := range t.knobs {
		f.start = append(f.start, math.Log(k.get(f.profile)))
	}
	f.x = slices.Clone(f.start)
	return f
}

// fit returns a copy of the profile with the knobs turned to explain runs of this noise. It takes them
// as noisier at first, or those that begin far off would be set aside as wild.
func (t target) fit(from *cost.Profile, runs []Run, noise float64) *cost.Profile {
	f := t.begin(from, runs)
	f.settle(noises[0].scale)
	f.settle(noise)
	return f.profile
}

// settle turns the knobs on from where they are. It returns the logarithm of the evidence: how
// probable the runs are over all settings of the knobs, by Laplace's approximation.
func (f *fitting) settle(noise float64) (evidence float64) {
	const mostSteps, settled = 30, 0.05
	f.noise = noise
	misses, volume := f.misses(f.x), 0.0
	for step := 0; step < mostSteps && len(f.knobs) > 0; step++ {
		before := misses
		f.x, misses, volume = f.improve(f.x, misses)
		if floats.Distance(before, misses, math.Inf(1)) < settled*noise {
			break
		}
	}
	f.turn(f.x)
	evidence = volume - f.surprise(f.x, misses)
	for i := range f.runs {
		if !f.isBound(&f.runs[i]) {
			evidence -= f.runs[i].weight() * math.Log(noise)
		}
	}
	return evidence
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
func (f *fitting) surprise(x, misses []float64) float64 {
	total := 0.0
	for i, miss := range misses {
		total += f.runs[i].weight() * math.Log1p(miss*miss/(f.noise*f.noise))
	}
	for j, k := range f.knobs {
		moved := (x[j] - f.start[j]) / k.Doubt
		total += moved * moved / 2
	}
	return total
}

// slopes is the Jacobian of the misses. A knob that moves none of them is marked idle, and not tried again.
func (f *fitting) slopes(x, misses []float64) *mat.Dense {
	slopes := mat.NewDense(len(misses), len(x), nil)
	for j, k := range f.knobs {
		if f.idle[j] {
			continue
		}
		nudge, nudged := 0.01, slices.Clone(x)
		if x[j]+nudge > math.Log(k.Most) {
			nudge = -nudge
		}
		nudged[j] += nudge
		after := f.misses(nudged)
		f.idle[j] = slices.Equal(after, misses) && x[j] == f.start[j]
		for i := range misses {
			slopes.Set(i, j, (after[i]-misses[i])/nudge)
		}
	}
	return slopes
}

// volume is the logarithm of the share of the knobs' settings that the runs leave open. Cauchy's distribution
// is wider than its peak suggests: a normal one of the same height and area has 1/π of its curvature.
func (f *fitting) volume(curvature *mat.SymDense) float64 {
	scaled := mat.NewDense(len(f.knobs), len(f.knobs), nil)
	scaled.Apply(func(i, j int, v float64) float64 {
		v *= f.knobs[i].Doubt * f.knobs[j].Doubt
		if i == j {
			return 1 + (v-1)/math.Pi
		}
		return v / math.Pi
	}, curvature)
	logDet, _ := mat.LogDet(scaled)
	return -logDet / 2
}

// improve takes one step, or stays if none makes the runs more probable.
func (f *fitting) improve(x, misses []float64) (next, nextMisses []float64, volume float64) {
	slopes := f.slopes(x, misses)
	curvature, descent := mat.NewSymDense(len(x), nil), mat.NewVecDense(len(x), nil)
	for j, k := range f.knobs {
		stiffness := math.Pow(k.Doubt, -2)
		curvature.SetSym(j, j, stiffness)
		descent.SetVec(j, stiffness*(f.start[j]-x[j]))
	}
	for i, miss := range misses {
		pull := f.runs[i].weight() * 2 / (f.noise*f.noise + miss*miss)
		curvature.SymRankOne(curvature, pull, slopes.RowView(i))
		descent.AddScaledVec(descent, -pull*miss, slopes.RowView(i))
	}
	volume = f.volume(curvature)
	before := f.surprise(x, misses)
	for damping := 1.0; damping < 1e6; damping *= 8 {
		var factors mat.Cholesky
		var step mat.VecDense
		if factors.Factorize(curvature) && factors.SolveVecTo(&step, descent) == nil {
			step.AddVec(&step, mat.NewVecDense(len(x), x))
			next = step.RawVector().Data
			nextMisses = f.misses(next)
			if f.surprise(next, nextMisses) < before {
				return next, nextMisses, volume
			}
		}
		for j, k := range f.knobs {
			curvature.SetSym(j, j, curvature.At(j, j)+damping*math.Pow(k.Doubt, -2))
		}
	}
	return x, misses, volume
}
