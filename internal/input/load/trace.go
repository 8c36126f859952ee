package load

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/sim/trace"
)

// TraceOptions say how to read a trace.
type TraceOptions struct {
	DateOrder input.DateOrder
	OnSkip    func(trace.Skip)
}

// IsTrace reports whether a workload's name is that of a file, and not of a scenario.
func IsTrace(name string) bool {
	return exists(name) && !isDir(name) && !slices.Contains(scenario.ExampleNames(), name)
}

// Trace reads a job log, which may be gzipped, or a pipe.
func Trace(path string, options TraceOptions) (t *trace.Trace, err error) {
	err = streamOutput(path, func(file *input.File) error {
		t, err = readTrace(file, options)
		return err
	})
	return t, err
}

func readTrace(file *input.File, options TraceOptions) (*trace.Trace, error) {
	file.DateOrder = options.DateOrder
	return trace.Read(file, options.OnSkip)
}
