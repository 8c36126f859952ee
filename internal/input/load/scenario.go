package load

import (
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
)

// Scenario reads a scenario folder, or a built-in example.
func Scenario(dir string, changes scenario.Changes) (*scenario.Scenario, error) {
	source := scenario.Source{Model: func(name string) (model.Model, error) { return Model(dir, name) }}
	switch {
	case isDir(dir) && !slices.ContainsFunc(scenario.Files, func(name string) bool { return exists(filepath.Join(dir, name)) }):
		return nil, input.Place{File: dir}.Refuse("a folder with no cluster.csv or jobs.csv, so not a scenario", "to replay a trace, name its file")
	case isDir(dir):
		source.Open = func(name string) (*input.File, error) {
			path := filepath.Join(dir, name)
			file, err := open(path, input.TableLimit)
			if !exists(path) {
				err = missing{err}
			}
			return file, err
		}
	case slices.Contains(scenario.ExampleNames(), dir):
		source.Open = scenario.ExampleFiles(dir)
	default:
		return nil, input.Place{File: dir}.Refuse("there is no such file or folder",
			"give a trace, a folder with cluster.csv, speeds.csv and jobs.csv, or an example: "+input.Suggest(dir, scenario.ExampleNames()))
	}
	return scenario.Read(source, changes)
}

// missing marks the refusal of a file that is not there, which is no error if the file is optional.
type missing struct{ error }

func (missing) Is(target error) bool { return target == fs.ErrNotExist }

// Quotas reads a table of queues.
func Quotas(path string, c *cluster.Cluster) (sched.Quotas, error) {
	return parse(path, input.TableLimit, func(file *input.File) (sched.Quotas, error) { return sched.ReadQuotas(file, c) })
}
