package sim

import (
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/units"
)

// Stint is a stretch of time in which a job, or one copy of it, holds one allocation.
type Stint struct {
	Job        int // index into Scenario.Jobs
	Start, End units.Seconds
	sched.Allocation
}

// Schedule is what happened.
type Schedule struct {
	Scenario *scenario.Scenario
	Stints   []Stint // in order of start
	// Unplaced is set if stints say how many GPUs they hold, but not where.
	Unplaced bool

	decisions, failures int
	gaps                float64 // summed over decisions that had a bound
	bounded             int
	// doneInWindow is each job's progress at the last arrival.
	doneInWindow []float64
}

func (s *Schedule) sort() {
	slices.SortStableFunc(s.Stints, func(a, b Stint) int { return cmp.Or(cmp.Compare(a.Start, b.Start), a.Job-b.Job) })
}

// WriteCSV writes a row for each stint, with times in full precision.
func (s *Schedule) WriteCSV(w io.Writer) error {
	rows := [][]string{{"job", "start_s", "end_s", "plan", "nodes"}}
	for _, stint := range s.Stints {
		nodes := make([]string, len(stint.Shares))
		for i, share := range stint.Shares {
			nodes[i] = fmt.Sprintf("%s:%d", s.Scenario.Cluster.Nodes[share.Node].Name, share.GPUs)
		}
		rows = append(rows, []string{
			AsText(s.Scenario.Jobs[stint.Job].Name),
			strconv.FormatFloat(float64(stint.Start), 'f', -1, 64),
			strconv.FormatFloat(float64(stint.End), 'f', -1, 64),
			AsText(stint.Plan),
			AsText(strings.Join(nodes, " ")),
		})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// AsText keeps a spreadsheet from running a user's text as a formula.
func AsText(cell string) string {
	if strings.IndexAny(strings.TrimLeft(cell, " "), "=+-@\t\r\n") == 0 {
		return "'" + cell
	}
	return cell
}
