package sim

import (
	"encoding/csv"
	"fmt"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/units"
)

// Figures sum up a schedule. JCT is a job's finish minus its submission, and slowdown its JCT over its time alone.
type Figures struct {
	Jobs        int           `json:"jobs"`
	AvgJCT      units.Seconds `json:"avg_jct_s"`
	P99JCT      units.Seconds `json:"p99_jct_s"`
	Makespan    units.Seconds `json:"makespan_s"`
	P99Slowdown float64       `json:"p99_slowdown"`
	GPUHours    float64       `json:"gpu_hours"`
	Utilisation float64       `json:"utilisation"`
	Restarts    int           `json:"restarts"`
	AvgAlone    units.Seconds `json:"avg_jct_alone_s"`
}

// Figures works out the summary from the stints alone.
func (s *Schedule) Figures() Figures {
	jobs := s.Scenario.Jobs
	ends := make([]units.Seconds, len(jobs))
	var gpuSeconds float64
	for _, stint := range s.Stints {
		ends[stint.Job] = max(ends[stint.Job], stint.End)
		gpuSeconds += float64(stint.End-stint.Start) * float64(stint.GPUs())
	}
	f := Figures{Jobs: len(jobs), GPUHours: gpuSeconds / 3600, Restarts: len(s.Stints) - len(jobs)}
	jcts, slowdowns := make([]units.Seconds, len(jobs)), make([]float64, len(jobs))
	first := never
	for i, job := range jobs {
		jcts[i] = ends[i] - job.Submit
		slowdowns[i] = float64(jcts[i] / job.Alone)
		f.AvgJCT += jcts[i] / units.Seconds(len(jobs))
		f.AvgAlone += job.Alone / units.Seconds(len(jobs))
		first = min(first, job.Submit)
	}
	f.P99JCT, f.P99Slowdown, f.Makespan = p99(jcts), p99(slowdowns), slices.Max(ends)-first
	if f.Makespan > 0 {
		f.Utilisation = gpuSeconds / float64(f.Makespan) / float64(s.Scenario.Cluster.GPUs())
	}
	return f
}

func p99[T ~float64](values []T) T {
	slices.Sort(values)
	return values[int(math.Ceil(0.99*float64(len(values))))-1]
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
			asText(s.Scenario.Jobs[stint.Job].Name),
			strconv.FormatFloat(float64(stint.Start), 'f', -1, 64),
			strconv.FormatFloat(float64(stint.End), 'f', -1, 64),
			asText(stint.Plan),
			asText(strings.Join(nodes, " ")),
		})
	}
	return csv.NewWriter(w).WriteAll(rows)
}

// asText keeps a spreadsheet from running a user's text as a formula.
func asText(cell string) string {
	if strings.IndexAny(cell, "=+-@") == 0 {
		return "'" + cell
	}
	return cell
}
