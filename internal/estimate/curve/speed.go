// Package curve has the two fits of ring scheduling (Capes et al., arXiv 1908.08082): a job's step time
// against its number of workers, and its loss against its steps.
package curve

import (
	"gonum.org/v1/gonum/floats"

	"github.com/motley-scheduler/motley/internal/units"
)

// FewestPoints is how many points settle either curve.
const FewestPoints = 3

// Timing is a step time seen on some number of GPUs.
type Timing struct {
	GPUs int
	Step units.Seconds
}

// Speed has the weights of compute, fixed cost, transfer and latency in a step of ring all-reduce.
type Speed []float64

func speedFeatures(gpus int) []float64 {
	w := float64(gpus)
	return []float64{1 / w, 1, (w - 1) / w, w - 1}
}

// FitSpeed fits the ring model. Where several fits are exact, it uses the earliest terms, so two timings give Amdahl's law if they can.
func FitSpeed(timings []Timing) Speed {
	columns, steps := make([][]float64, len(speedFeatures(1))), make([]float64, len(timings))
	for i, t := range timings {
		for c, feature := range speedFeatures(t.GPUs) {
			columns[c] = append(columns[c], feature)
		}
		steps[i] = float64(t.Step)
	}
	return nnls(columns, steps)
}

// Step predicts the step time on this many GPUs.
func (s Speed) Step(gpus int) units.Seconds { return units.Seconds(floats.Dot(s, speedFeatures(gpus))) }
