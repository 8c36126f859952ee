package curve

import "math"

// Loss is a job's loss at a step.
type Loss struct {
	Step  float64 `json:"step"`
	Value float64 `json:"loss"`
}

// lossCurve is loss = 1/(rate*step + offset) + floor.
type lossCurve struct{ rate, offset, floor float64 }

// fitLoss is linear for a given floor, so it scans floors, and scans again around the best.
func fitLoss(losses []Loss) (best lossCurve) {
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

func (c lossCurve) misfit(losses []Loss) (sum float64) {
	for _, loss := range losses {
		miss := 1/(c.rate*loss.Step+c.offset) + c.floor - loss.Value
		sum += miss * miss
	}
	return sum
}

// Reaches predicts the step at which the loss falls to the target. It reports false if the losses do not lead there.
func Reaches(losses []Loss, target float64) (step float64, ok bool) {
	if len(losses) < FewestPoints {
		return 0, false
	}
	for _, loss := range losses {
		if usable := loss.Value > 0 && !math.IsInf(loss.Value, 1); !usable {
			return 0, false
		}
	}
	curve := fitLoss(losses)
	if curve.rate <= 0 || curve.floor >= target {
		return 0, false
	}
	return (1/(target-curve.floor) - curve.offset) / curve.rate, true
}
