package calibrate

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/units"
)

// simulated returns varied runs as a profile would have them, with this much noise in their times.
func simulated(truth *cost.Profile, count int, noise float64, random *rand.Rand) []Run {
	gpu, _ := cluster.Builtin().Find("a100")
	runs := make([]Run, count)
	for i := range runs {
		m, _ := model.Builtin([]string{"gpt2-large", "llama-2-7b"}[random.IntN(2)])
		r := &runs[i]
		r.Workload = cost.Workload{Model: m, SeqLen: 1024, GlobalBatch: 512}
		r.Plan = cost.Plan{DP: 8 << random.IntN(3), TP: 1 << random.IntN(2), PP: 1, ZeRO: 1 + random.IntN(3), MicroBatch: 1 << random.IntN(5)}
		r.Hardware.Nodes = []cost.Nodes{{GPU: gpu, Count: r.Plan.GPUs() / 8, GPUs: 8, Network: 25e9}}
		e := r.Predict(truth)
		r.Ran, r.OutOfMemory = e.Fits(), !e.Fits()
		if r.Ran {
			r.Step, r.Memory = e.Step*units.Seconds(math.Exp(noise*random.NormFloat64())), e.Memory
		}
	}
	return runs
}

func errorsOn(runs []Run, profile *cost.Profile) (time, memory float64) {
	var times, sizes []float64
	for _, r := range timed(runs) {
		e := r.Predict(profile)
		times, sizes = append(times, float64(e.Step/r.Step)-1), append(sizes, float64(e.Memory/r.Memory)-1)
	}
	return MedianSize(times), MedianSize(sizes)
}

func anotherStack() *cost.Profile {
	truth := (*cost.Profile)(nil).Clone()
	truth.Speeds["A100-SXM-80GB"] = 0.7
	truth.Constants[cost.NetworkEfficiency] /= 3
	truth.Constants[cost.KeptFactor] *= 1.6
	return truth
}

func TestAnotherStackIsRecoveredDespiteAWildRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	runs := simulated(anotherStack(), 40, 0, random)
	runs[0].Step *= 8
	profile, timeOutcome, _ := Calibrate(nil, runs)
	if time, memory := errorsOn(simulated(anotherStack(), 100, 0, random), profile); time > 0.01 || memory > 0.01 || timeOutcome.Before < 0.2 {
		t.Errorf("time is off by %.3f and memory by %.3f; %+v", time, memory, timeOutcome)
	}
	if profile.Time.High > (*cost.Profile)(nil).OrDefault().Time.High {
		t.Errorf("the range grew to %v", profile.Time)
	}
}

func TestAFewNoisyRunsRarelyMoveAProfileThatIsRight(t *testing.T) {
	random, total := rand.New(rand.NewPCG(1, 1)), 0.0
	const draws = 24
	for draw := range draws {
		profile, _, _ := Calibrate(nil, simulated(nil, 1+draw%6, 0.2, random))
		time, _ := errorsOn(simulated(nil, 20, 0, random), profile)
		total += time
	}
	if total/draws > 0.01 {
		t.Errorf("noise of 20%% left an error of %.3f on average", total/draws)
	}
}

func TestRunningOutOfMemoryIsEnoughToLearnFrom(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	runs, others := simulated(anotherStack(), 100, 0, random), simulated(anotherStack(), 200, 0, random)
	for i := range runs {
		runs[i].Step, runs[i].Memory = 0, 0
	}
	profile, _, _ := Calibrate(nil, runs)
	if before, after := miscalled(nil, others), miscalled(profile, others); before < 6 || after > before/3 {
		t.Errorf("%d runs were called wrongly, and %d still are", before, after)
	}
}

func threeRuns(truth *cost.Profile, random *rand.Rand) []Run {
	return distinct(timed(simulated(truth, 20, 0.02, random)))[:FewestRuns]
}

func TestThreeCleanRunsCorrectAClusterThatIsFarOff(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	for _, slower := range []units.Seconds{0.5, 1.5, 2, 30} {
		runs, others := threeRuns(nil, random), timed(simulated(nil, 40, 0, random))
		for _, all := range [][]Run{runs, others} {
			for i := range all {
				all[i].Step *= slower
			}
		}
		profile, _, _ := Calibrate(nil, runs)
		if time, _ := errorsOn(others, profile); time > 0.06 {
			t.Errorf("on a cluster %v times as slow, the error is still %.3f", float64(slower), time)
		}
	}
}

func TestOddRunsLeaveAProfileAsItWas(t *testing.T) {
	runs := threeRuns(nil, rand.New(rand.NewPCG(1, 1)))
	wild := runs[0]
	wild.Step, wild.Memory, wild.Workload.GlobalBatch = 20*wild.Step, wild.Memory/4, 2*wild.Workload.GlobalBatch
	tooLarge := runs[0]
	tooLarge.Plan.MicroBatch, tooLarge.Ran, tooLarge.OutOfMemory = 4096, false, true
	for name, table := range map[string][]Run{
		"one run": {wild}, "one run many times": slices.Repeat([]Run{wild}, 30), "one wild run among others": append(runs, wild),
		"only a foreseen failure": {tooLarge},
	} {
		profile, time, memory := Calibrate(nil, table)
		if time.Changed || memory.Changed || profile.Constants != (*cost.Profile)(nil).OrDefault().Constants {
			t.Errorf("%s: time %+v, memory %+v", name, time, memory)
		}
	}
}
