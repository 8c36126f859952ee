package shard

import (
	"slices"

	"gonum.org/v1/gonum/mat"
	"gonum.org/v1/gonum/optimize/convex/lp"
)

// linearProgram is over variables that are not negative, with rows whose limits are not negative either.
type linearProgram struct {
	costs, limits []float64
	rows          [][]float64
}

func (p *linearProgram) atMost(limit float64) []float64 {
	row := make([]float64, len(p.costs))
	p.rows, p.limits = append(p.rows, row), append(p.limits, max(0, limit))
	return row
}

// solve returns the variables that cost least, or nil if the solver fails.
func (p *linearProgram) solve() []float64 {
	rows, columns := len(p.rows), len(p.costs)
	a, slacks := mat.NewDense(rows, columns+rows, nil), make([]int, rows)
	for i, row := range p.rows {
		copy(a.RawRowView(i), row)
		slacks[i] = columns + i
		a.Set(i, slacks[i], 1)
		// Limits that all differ a little keep the simplex from cycling.
		p.limits[i] += 1e-10 * float64(i+1)
	}
	_, solution, err := lp.Simplex(slices.Concat(p.costs, make([]float64, rows)), a, p.limits, 1e-9, slacks)
	if err != nil {
		return nil
	}
	return solution
}
