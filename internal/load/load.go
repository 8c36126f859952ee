// Package load turns the names and paths that users give into models, clusters, scenarios and jobs.
// It is where files are opened; the core only reads their text. A file wins over a built-in name.
package load

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/model"
)

// Model reads a config.json or its folder, or finds a built-in model. Paths start from dir.
func Model(dir, name string) (model.Model, error) {
	path := name
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, name)
	}
	if isDir(path) {
		path = filepath.Join(path, "config.json")
	}
	if !exists(path) {
		if m, ok := model.Builtin(name); ok {
			return m, nil
		}
		if !exists(filepath.Dir(path)) || filepath.Base(path) != "config.json" {
			return model.Model{}, fmt.Errorf("%s is neither a file nor a built-in model; give the path of a config.json, or %s",
				input.Quote(name), input.Suggest(name, model.BuiltinNames()))
		}
	}
	file, err := open(path, input.DocumentLimit)
	if err != nil {
		return model.Model{}, err
	}
	if absolute, err := filepath.Abs(path); err == nil && filepath.Base(path) == "config.json" {
		path = filepath.Dir(absolute)
	}
	return model.ReadConfig(strings.TrimSuffix(filepath.Base(path), ".json"), file)
}

// Cluster reads a YAML or CSV file, an example's name, or the inline form 8xa100.
func Cluster(name string) (*cluster.Cluster, error) {
	if !exists(name) {
		if example, ok := cluster.Example(name); ok {
			return cluster.ReadYAML(example)
		}
		if cluster.IsInline(name) && !strings.ContainsAny(name, "./") {
			return cluster.ReadInline(name)
		}
		return nil, fmt.Errorf("%s is not a cluster file, a list such as 8xa100, or an example; for an example, %s",
			input.Quote(name), input.Suggest(name, cluster.ExampleNames()))
	}
	read, limit := cluster.ReadYAML, input.DocumentLimit
	if extension := strings.ToLower(filepath.Ext(name)); extension == ".csv" || extension == ".tsv" {
		read, limit = cluster.ReadCSV, input.TableLimit
	}
	file, err := open(name, limit)
	if err != nil {
		return nil, err
	}
	return read(file)
}

// Job reads a job spec.
func Job(path string) (*job.Spec, error) {
	file, err := open(path, input.DocumentLimit)
	if err != nil {
		return nil, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	resolve := func(given string) string {
		if home, err := os.UserHomeDir(); err == nil && (given == "~" || strings.HasPrefix(given, "~/")) {
			return filepath.Join(home, given[1:])
		} else if filepath.IsAbs(given) {
			return given
		}
		return filepath.Join(dir, given)
	}
	return job.ReadSpec(file, resolve, func(name string) (model.Model, error) { return Model(filepath.Dir(path), name) })
}

func open(path string, limit int) (*input.File, error) {
	file, err := os.Open(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, input.Place{File: path}.Refuse(failed.Err.Error(), "give the path of a readable file")
	}
	defer file.Close()
	return input.Read(path, file, limit)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
