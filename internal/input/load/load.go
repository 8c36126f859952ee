// Package load turns the names and paths that users give into models, clusters, scenarios and jobs.
// It is where files are opened; the core only reads their text. A file wins over a built-in name.
package load

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/estimate/runs"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/input/hub"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/shard"
)

// Model reads a config.json, its folder or a list of layers, or finds a built-in or Hugging Face model. Paths start from dir.
func Model(dir, name string) (model.Model, error) { return readModel(dir, name, nil) }

// onRead is called for each file that a job file names. label is the name of the model in it, if any.
type onRead func(name, label string, file *input.File)

func readModel(dir, name string, note onRead) (model.Model, error) {
	path := name
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, name)
	}
	if m, ok := model.Builtin(name); ok && !exists(path) {
		return m, nil
	}
	label, file, err := modelFile(path, name)
	if err != nil {
		return model.Model{}, err
	}
	if note != nil {
		note(name, label, file)
	}
	m, err := model.Read(label, file)
	if err != nil && !file.IsDocument() {
		err = input.Place{File: file.Name}.Refuse("not a model, as it is neither JSON nor YAML", "give a Hugging Face config.json, or a list of layers")
	}
	return m, err
}

func modelFile(path, name string) (label string, file *input.File, err error) {
	if !exists(path) {
		file, err = hubModel(name)
		return name, file, err
	}
	if isDir(path) {
		path = filepath.Join(path, "config.json")
	}
	file, err = open(path, input.DocumentLimit)
	return modelLabel(path), file, err
}

// modelLabel names a model after its file or, for a config.json, its folder.
func modelLabel(path string) string {
	if absolute, err := filepath.Abs(path); err == nil && filepath.Base(path) == "config.json" {
		return filepath.Base(filepath.Dir(absolute))
	}
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
}

func hubModel(name string) (*input.File, error) {
	suggestion := input.Suggest(name, model.BuiltinNames())
	if !hub.IsName(name) {
		return nil, fmt.Errorf("%s is neither a file nor a built-in model; give the path of a config.json, or %s", input.Quote(name), suggestion)
	}
	file, err := hub.Config(name)
	if err != nil && strings.Contains(name, "/") {
		return nil, fmt.Errorf("%s is not a file, and %w", input.Quote(name), err)
	} else if err != nil {
		return nil, fmt.Errorf("%s is not a file, and %w; for a built-in model, %s", input.Quote(name), err, suggestion)
	}
	return file, nil
}

// Profile reads what `motley profile` or `motley calibrate` wrote. An empty path gives nil, which stands for the default profile.
func Profile(path string) (*cost.Profile, error) {
	if path == "" {
		return nil, nil
	}
	file, err := open(path, input.DocumentLimit)
	if err != nil {
		return nil, err
	}
	return cost.ReadProfile(file)
}

// Measurements is what a file of them holds: training runs, or runs of nccl-tests.
type Measurements struct {
	Runs       []runs.Run
	Benchmarks []importer.Benchmark
}

// Measured reads the output of nccl-tests, or a table of runs whose GPU types are in the catalog or among more.
func Measured(path string, names cluster.Names, profile *cost.Profile, more ...cluster.GPU) (m Measurements, err error) {
	catalog := slices.Concat(more, cluster.Builtin(), profile.GPUs())
	if err := names.Check(catalog); err != nil {
		return m, err
	}
	file, err := open(path, input.TableLimit)
	if err != nil {
		return m, err
	}
	if importer.IsBenchmark(file) {
		m.Benchmarks, err = importer.ReadBenchmarks(file)
		return m, err
	}
	reader := runs.Reader{Catalog: slices.Concat(names.Aliased(catalog), catalog), Profile: profile}
	reader.Model = func(name string) (model.Model, error) { return Model(filepath.Dir(path), name) }
	m.Runs, err = reader.Read(file)
	return m, err
}

// Graph reads what motley.export_graph wrote.
func Graph(path string) (*shard.Graph, error) {
	file, err := open(path, shard.FileLimit)
	if err != nil {
		return nil, err
	}
	return shard.ReadGraph(file)
}

// Document reads a YAML or JSON file.
func Document(path string) (*input.File, error) { return open(path, input.DocumentLimit) }

func open(path string, limit int) (whole *input.File, err error) {
	err = stream(path, func(file *input.File) error {
		whole = file
		return file.Whole(limit)
	})
	return whole, err
}

// stream calls use with a file of which only the start has been read. It opens the path once, since it may be a pipe.
func stream(path string, use func(*input.File) error) error {
	raw, err := os.Open(path)
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		return input.Place{File: path}.Refuse(failed.Err.Error(), "give the path of a readable file")
	}
	defer raw.Close()
	file, err := input.Stream(path, raw)
	if err != nil {
		return err
	}
	return use(file)
}

// streamOutput is stream for a command's saved output, which is empty if the command failed.
func streamOutput(path string, use func(*input.File) error) error {
	return stream(path, func(file *input.File) error {
		if file.Text() == "" {
			return input.Place{File: path}.Refuse("the file is empty", "check that the command that wrote it did not fail")
		}
		return use(file)
	})
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// Resolve finds a path that is given in a file in dir.
func Resolve(dir, given string) string {
	if home, err := os.UserHomeDir(); err == nil && (given == "~" || strings.HasPrefix(given, "~/")) {
		return filepath.Join(home, given[1:])
	} else if filepath.IsAbs(given) {
		return given
	}
	return filepath.Join(dir, given)
}
