package curve

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// Columns that are this ill-conditioned are taken to be dependent.
const worstCondition = 1e10

// nnls returns the non-negative weights of the columns that come nearest to the target.
// Some optimum is the plain least-squares fit on an independent subset of the columns, and with
// the four that there are at most, every subset can be tried.
func nnls(columns [][]float64, target []float64) []float64 {
	best, least := make([]float64, len(columns)), floats.Norm(target, 2)
	for subset := 1; subset < 1<<len(columns); subset++ {
		weights, ok := leastSquares(columns, subset, target)
		if !ok || floats.Min(weights) < 0 {
			continue
		}
		residual := floats.ScaleTo(make([]float64, len(target)), -1, target)
		for c, column := range columns {
			floats.AddScaled(residual, weights[c], column)
		}
		if norm := floats.Norm(residual, 2); norm < least-1e-12*floats.Norm(target, 2) {
			best, least = weights, norm
		}
	}
	return best
}

// leastSquares fits the columns whose bits are set in subset, if they are independent.
func leastSquares(columns [][]float64, subset int, target []float64) (weights []float64, ok bool) {
	var used []int
	var scaled []float64
	for c, column := range columns {
		if norm := floats.Norm(column, 2); subset&(1<<c) != 0 && norm > 0 {
			used, scaled = append(used, c), append(scaled, floats.ScaleTo(make([]float64, len(column)), 1/norm, column)...)
		}
	}
	if len(used) == 0 || len(used) > len(target) {
		return nil, false
	}
	var qr mat.QR
	var solution mat.VecDense
	qr.Factorize(mat.NewDense(len(used), len(target), scaled).T())
	if cond := qr.Cond(); math.IsNaN(cond) || cond > worstCondition || qr.SolveVecTo(&solution, false, mat.NewVecDense(len(target), target)) != nil {
		return nil, false
	}
	weights = make([]float64, len(columns))
	for at, c := range used {
		weights[c] = solution.AtVec(at) / floats.Norm(columns[c], 2)
	}
	return weights, true
}
