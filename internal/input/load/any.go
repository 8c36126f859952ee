package load

import (
	"regexp"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/sim/trace"
)

var jobSpec = regexp.MustCompile(`(?m)^command:`)

// Any reads what a name turns out to be: a model.Model, a *importer.Inventory, a []importer.Benchmark or a *trace.Trace.
// A file is told by its content.
func Any(name string, names cluster.Names, options TraceOptions) (found any, err error) {
	if _, example := cluster.Example(name); !exists(name) && (example || isInline(name)) {
		return Inventory(name, names)
	}
	if !exists(name) || isDir(name) {
		return Model("", name)
	}
	err = streamOutput(name, func(file *input.File) error {
		switch {
		case jobSpec.MatchString(file.Text()):
			err = input.Place{File: name}.Refuse("a job file, which inspect does not show", "check it with motley submit --dry-run")
		case importer.IsBenchmark(file):
			found, err = importer.ReadBenchmarks(file)
		case isTrace(file):
			found, err = readTrace(file, options)
		case importer.Recognise(file) > importer.No:
			found, err = clusterReader(names, nil).Read(file)
		case !file.IsDocument():
			err = input.Place{File: name}.Refuse("not a model, a cluster, a trace or the output of nccl-tests", "see motley inspect --help for the formats")
		default:
			if err = file.Whole(input.DocumentLimit); err == nil {
				found, err = model.Read(modelLabel(name), file)
			}
		}
		return err
	})
	return found, err
}

// isTrace takes a table for a trace if it has the columns of both a trace and a cluster.
func isTrace(file *input.File) bool {
	return trace.Recognise(file.Text()) && importer.Recognise(file) < importer.Surely
}
