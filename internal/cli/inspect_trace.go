package cli

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/sim/trace"
	"github.com/motley-scheduler/motley/internal/units"
)

// traceFileFlags say how to read a trace, for inspect, simulate and compare.
type traceFileFlags struct {
	dateOrder, skipped string
	skippedRows        bytes.Buffer
}

func (f *traceFileFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.dateOrder, "date-order", "", "how a trace writes 01/02/2025, if its other dates do not tell: day-first or month-first")
	flags.StringVar(&f.skipped, "skipped", "", "write each row of a trace that is not replayed, and why, to this CSV file")
}

func (f *traceFileFlags) options() (load.TraceOptions, error) {
	options := load.TraceOptions{DateOrder: input.DateOrder(f.dateOrder), OnSkip: f.noteSkip}
	if f.dateOrder == "" {
		return options, nil
	}
	return options, oneOf("date-order", f.dateOrder, string(input.DayFirst), string(input.MonthFirst))
}

func (f *traceFileFlags) noteSkip(skip trace.Skip) {
	if f.skipped != "" {
		row := []string{strconv.Itoa(skip.Line), sim.AsText(skip.Job), string(skip.Reason), sim.AsText(cmp.Or(skip.Detail, skip.Reason.Explain()))}
		_ = csv.NewWriter(&f.skippedRows).WriteAll([][]string{row}) // to memory
	}
}

func (f *traceFileFlags) writeSkipped() error {
	return writeOutput("skipped", f.skipped, func(w io.Writer) error {
		_, err := io.Copy(w, io.MultiReader(strings.NewReader("line,job,reason,detail\n"), &f.skippedRows))
		return err
	})
}

type traceJSON struct {
	Kind         string         `json:"kind"`
	Format       string         `json:"format"`
	Rows         int            `json:"rows"`
	GPUJobs      int            `json:"gpu_jobs"`
	GPUHours     float64        `json:"gpu_hours"`
	ReplayedJobs int            `json:"replayable_jobs"`
	Span         units.Seconds  `json:"span_s"`
	LargestJob   int            `json:"largest_job_gpus"`
	HasStarts    bool           `json:"has_start_times"`
	JobsByType   map[string]int `json:"jobs_by_gpu_type,omitempty"`
	Skipped      []skippedJSON  `json:"skipped"`
	Notes        []string       `json:"notes,omitempty"`
}

type skippedJSON struct {
	Reason    trace.Reason `json:"reason"`
	Rows      int          `json:"rows"`
	FirstLine int          `json:"first_line"`
	Detail    string       `json:"detail"`
}

func describeTrace(t *trace.Trace) *traceJSON {
	d := &traceJSON{
		Kind: "trace", Format: t.Format, Rows: t.Rows, GPUJobs: t.GPUJobs, GPUHours: t.GPUHours, ReplayedJobs: len(t.Jobs),
		HasStarts: t.HasStarts(), JobsByType: map[string]int{}, Skipped: []skippedJSON{}, Notes: t.Notes,
	}
	for _, job := range t.Jobs {
		d.Span = job.Submit
		d.LargestJob = max(d.LargestJob, job.WholeGPUs())
		for name := range job.TypeNames() {
			d.JobsByType[name]++
		}
	}
	for _, tally := range t.Skipped.LargestFirst() {
		detail := tally.First.Reason.Explain()
		if tally.First.Detail != "" {
			detail += ": " + tally.First.Detail
		}
		d.Skipped = append(d.Skipped, skippedJSON{tally.First.Reason, tally.Rows, tally.First.Line, detail})
	}
	return d
}

func (o *output) printTrace(d *traceJSON) {
	o.say("Trace       %s, %s", d.Format, units.Plural(d.Rows, "row"))
	o.say("GPU jobs    %d, using %.2f GPU-hours", d.GPUJobs, d.GPUHours)
	o.say("Replayable  %s of up to %s, arriving over %s", units.Plural(d.ReplayedJobs, "job"), units.Plural(d.LargestJob, "GPU"), d.Span)
	if len(d.JobsByType) > 0 {
		var types []string
		for _, name := range slices.Sorted(maps.Keys(d.JobsByType)) {
			types = append(types, fmt.Sprintf("%s (%s)", name, units.Plural(d.JobsByType[name], "job")))
		}
		o.say("GPU types   %s", strings.Join(types, ", "))
	}
	for _, note := range d.Notes {
		o.say("Note        %s", note)
	}
	if len(d.Skipped) == 0 {
		return
	}
	rows := make([][]any, len(d.Skipped))
	for i, s := range d.Skipped {
		rows[i] = []any{s.Rows, s.FirstLine, s.Detail}
	}
	o.say("")
	o.table([]string{">Skipped", ">First on line", "Why"}, rows)
	o.say("\n--skipped FILE lists each of these rows.")
}
