package paper

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
)

const (
	mostColumns = 300
	mostPivots  = 200 // for each column
	negligible  = 1e-9
)

// Response is the plan that is worth most above its cost at some prices, whatever the capacity.
type Response struct {
	Value float64
	Usage []float64 // of each resource
}

// Solution is an optimal mixture of responses.
type Solution struct {
	Parts []Part // their weights sum to at most 1
	Value float64
	// No plan within the capacity is worth more than Bound, and Prices are the proof.
	Bound  float64
	Prices []float64
}

// Part is the weight in a Solution of the response to some prices.
type Part struct {
	Weight float64
	Prices []float64
}

// Decompose maximises a linear program whose only shared constraints are a few capacities, by
// Dantzig-Wolfe column generation, to within a relative gap. Doing nothing must be worth 0 and use
// nothing. The work is a few dozen responses, however many jobs they cover.
func Decompose(capacity []float64, gap float64, respond func(prices []float64) Response) Solution {
	m := newMaster(capacity)
	solution := Solution{Bound: math.Inf(1)}
	var asked [][]float64
	for range mostColumns {
		prices := slices.Clone(m.duals[:len(capacity)])
		for r := range prices {
			prices[r] = max(0, prices[r])
		}
		response := respond(prices)
		bound := response.Value - dot(prices, response.Usage) + dot(prices, capacity)
		if bound < solution.Bound {
			solution.Bound, solution.Prices = bound, prices
		}
		if solution.Bound-solution.Value <= gap*solution.Bound {
			break
		}
		asked = append(asked, prices)
		if !m.add(Response{response.Value, append(response.Usage, 1)}) {
			break
		}
		solution.Value = m.value()
	}
	for row, column := range m.basis {
		if at := column - len(m.basis); at >= 0 && m.levels[row] > negligible {
			solution.Parts = append(solution.Parts, Part{m.levels[row], asked[at]})
		}
	}
	return solution
}

// master is a revised simplex over the responses so far. It has a row for each capacity and one
// for the sum of the weights, and its first columns are their slacks.
type master struct {
	columns       []Response
	basis         []int
	inverse       [][]float64
	levels, duals []float64
}

func newMaster(capacity []float64) *master {
	rows := len(capacity) + 1
	m := &master{levels: append(slices.Clone(capacity), 1), duals: make([]float64, rows)}
	for row := range rows {
		unit := make([]float64, rows)
		unit[row] = 1
		m.columns = append(m.columns, Response{Usage: unit})
		m.basis = append(m.basis, row)
		m.inverse = append(m.inverse, slices.Clone(unit))
	}
	return m
}

func (m *master) value() (total float64) {
	for row, column := range m.basis {
		total += m.levels[row] * m.columns[column].Value
	}
	return total
}

// add solves again with one more column, and reports whether that changed anything.
func (m *master) add(column Response) bool {
	m.columns = append(m.columns, column)
	for pivots := range mostPivots {
		entering, best := -1, negligible*negligible+1e-3*negligible*m.value()
		for c, column := range m.columns {
			if gain := column.Value - dot(m.duals, column.Usage); gain > best && !slices.Contains(m.basis, c) {
				entering, best = c, gain
			}
		}
		if entering < 0 || !m.pivot(entering, best) {
			return pivots > 0
		}
	}
	return true
}

func (m *master) pivot(entering int, gain float64) bool {
	direction, leaving := make([]float64, len(m.basis)), -1
	for row := range direction {
		direction[row] = dot(m.inverse[row], m.columns[entering].Usage)
		if direction[row] > negligible && (leaving < 0 || m.levels[row]*direction[leaving] < m.levels[leaving]*direction[row]) {
			leaving = row
		}
	}
	if leaving < 0 {
		return false
	}
	pivotRow := m.inverse[leaving]
	m.basis[leaving] = entering
	m.levels[leaving] /= direction[leaving]
	for k := range pivotRow {
		pivotRow[k] /= direction[leaving]
		m.duals[k] += gain * pivotRow[k]
	}
	for row, factor := range direction {
		if row != leaving {
			m.levels[row] = max(0, m.levels[row]-factor*m.levels[leaving])
			floats.AddScaled(m.inverse[row], -factor, pivotRow)
		}
	}
	return true
}

// dot adds up in order. floats.Dot does not, so its rounding, and with it a schedule, would depend on the processor.
func dot(a, b []float64) (sum float64) {
	for i := range a {
		sum += a[i] * b[i]
	}
	return sum
}
