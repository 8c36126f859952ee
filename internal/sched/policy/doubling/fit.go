package doubling

import (
	"math"

	"gonum.org/v1/gonum/floats"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Both fits have three degrees of freedom.
const fewestPoints = 3

// sample is a step time seen on some number of GPUs.
type sample struct {
	gpus int
	step units.Seconds
}

// speedCurve has the weights of compute, latency, transfer and fixed cost in a step.
type speedCurve []float64

func speedFeatures(gpus int) []float64 {
	w := float64(gpus)
	return []float64{1 / w, w - 1, (w - 1) / w, 1}
}

func fitSpeed(samples []sample) speedCurve {
	columns, steps := make([][]float64, len(speedFeatures(1))), make([]float64, len(samples))
	for i, s := range samples {
		for c, feature := range speedFeatures(s.gpus) {
			columns[c] = append(columns[c], feature)
		}
		steps[i] = float64(s.step)
	}
	return nnls(columns, steps)
}

func (c speedCurve) step(gpus int) units.Seconds {
	return units.Seconds(floats.Dot(c, speedFeatures(gpus)))
}

// lossCurve is loss = 1/(rate*step + offset) + floor.
type lossCurve struct{ rate, offset, floor float64 }

// fitLoss is linear for a given floor, so it scans floors, and scans again around the best.
func fitLoss(losses []sched.Loss) (best lossCurve) {
	const passes, points = 6, 8
	steps, ones, lowest := make([]float64, len(losses)), make([]float64, len(losses)), math.Inf(1)
	for i, loss := range losses {
		steps[i], ones[i], lowest = loss.Step, 1, min(lowest, loss.Value)
	}
	low, high, least := 0.0, lowest, math.Inf(1)
	inverse := make([]float64, len(losses))
	for range passes {
		stride := (high - low) / points
		for p := range points {
			curve := lossCurve{floor: low + float64(p)*stride}
			for i, loss := range losses {
				inverse[i] = 1 / (loss.Value - curve.floor)
			}
			weights := nnls([][]float64{steps, ones}, inverse)
			curve.rate, curve.offset = weights[0], weights[1]
			if misfit := curve.misfit(losses); misfit < least {
				best, least = curve, misfit
			}
		}
		low, high = max(0, best.floor-stride), min(lowest, best.floor+stride)
	}
	return best
}

func (c lossCurve) misfit(losses []sched.Loss) (sum float64) {
	for _, loss := range losses {
		miss := 1/(c.rate*loss.Step+c.offset) + c.floor - loss.Value
		sum += miss * miss
	}
	return sum
}

// stepsLeft predicts when a job's loss reaches its target. It falls back on the job's stated length
// if there is no target, or the losses do not lead to it.
func stepsLeft(job *sched.Job) float64 {
	if job.TargetLoss <= 0 || len(job.Losses) < fewestPoints {
		return job.StepsLeft()
	}
	for _, loss := range job.Losses {
		if usable := loss.Value > 0 && !math.IsInf(loss.Value, 1); !usable {
			return job.StepsLeft()
		}
	}
	curve := fitLoss(job.Losses)
	if curve.rate <= 0 || curve.floor >= job.TargetLoss {
		return job.StepsLeft()
	}
	left := max(1, (1/(job.TargetLoss-curve.floor)-curve.offset)/curve.rate-job.Done)
	if job.Steps > 0 {
		return min(left, job.StepsLeft())
	}
	return left
}
