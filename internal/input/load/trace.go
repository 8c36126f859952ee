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
func Trace(path string, options TraceOptions) (*trace.Trace, error) {
	return streamOutput(path, options.read)
}

func (o TraceOptions) read(file *input.File) (*trace.Trace, error) {
	file.DateOrder = o.DateOrder
	return trace.Read(file, o.OnSkip)
}
