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
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/hub"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/runs"
)

// Model reads a config.json, its folder or a list of layers, or finds a built-in or Hugging Face model. Paths start from dir.
func Model(dir, name string) (model.Model, error) { return readModel(dir, name, nil) }

// noter is told of each file that is read on account of a name in another. label is what to call its subject.
type noter func(name, label string, file *input.File)

func readModel(dir, name string, note noter) (model.Model, error) {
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
	return model.Read(label, file)
}

func modelFile(path, name string) (label string, file *input.File, err error) {
	if !exists(path) {
		file, err = hubModel(name)
		return name, file, err
	}
	if isDir(path) {
		path = filepath.Join(path, "config.json")
	}
	label = strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
	if absolute, err := filepath.Abs(path); err == nil && filepath.Base(path) == "config.json" {
		label = filepath.Base(filepath.Dir(absolute))
	}
	file, err = open(path, input.DocumentLimit)
	return label, file, err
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

// Runs reads a table of runs, whose GPU types may be those of a cluster as well as the catalog's.
func Runs(path, clusterName string, profile *cost.Profile) ([]runs.Run, error) {
	reader := runs.Reader{Catalog: slices.Concat(cluster.Builtin(), profile.GPUs()), Profile: profile}
	reader.Model = func(name string) (model.Model, error) { return Model(filepath.Dir(path), name) }
	if clusterName != "" {
		c, err := Cluster(clusterName, profile.GPUs()...)
		if err != nil {
			return nil, err
		}
		reader.Catalog = slices.Concat(c.Types, reader.Catalog)
	}
	file, err := open(path, input.TableLimit)
	if err != nil {
		return nil, err
	}
	return reader.Read(file)
}

// Any reads a model or a cluster, whichever the name turns out to be.
func Any(name string) (any, error) {
	_, example := cluster.Example(name)
	isCluster := example || cluster.IsInline(name) && !strings.ContainsAny(name, "./")
	if exists(name) {
		isCluster = isTable(name)
		if file, err := open(name, input.DocumentLimit); !isCluster && !isDir(name) && err == nil {
			root := file.Document()
			isCluster = root.IsMapping() && (root.Fields().Get("nodes").Present() || root.Fields().Get("gpu_types").Present())
		}
	}
	if isCluster {
		return Cluster(name)
	}
	return Model("", name)
}

func isTable(path string) bool {
	return slices.Contains([]string{".csv", ".tsv"}, strings.ToLower(filepath.Ext(path)))
}

// Cluster reads a YAML or CSV file, an example's name, or the inline form 8xa100. It may be given more types than the catalog has.
func Cluster(name string, more ...cluster.GPU) (*cluster.Cluster, error) {
	if !exists(name) {
		if example, ok := cluster.Example(name); ok {
			return cluster.ReadYAML(example)
		}
		if cluster.IsInline(name) && !strings.ContainsAny(name, "./") {
			return cluster.ReadInline(name, more...)
		}
		return nil, fmt.Errorf("%s is not a cluster file, a list such as 8xa100, or an example; for an example, %s",
			input.Quote(name), input.Suggest(name, cluster.ExampleNames()))
	}
	read, limit := cluster.ReadYAML, input.DocumentLimit
	if isTable(name) {
		read, limit = cluster.ReadCSV, input.TableLimit
	}
	file, err := open(name, limit)
	if err != nil {
		return nil, err
	}
	return read(file, more...)
}

// Job reads a job spec.
func Job(path string) (*job.Spec, error) {
	file, err := open(path, input.DocumentLimit)
	if err != nil {
		return nil, err
	}
	return readJob(file, func(string, string, *input.File) {})
}

func readJob(file *input.File, note noter) (*job.Spec, error) {
	path := file.Name
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	resolve := func(given string) string { return Resolve(dir, given) }
	return job.ReadSpec(file, resolve,
		func(name string) (model.Model, error) { return readModel(filepath.Dir(path), name, note) },
		func(name string, limit int) (*input.File, error) {
			named, err := open(resolve(name), limit)
			if err == nil {
				note(name, "", named)
			}
			return named, err
		})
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

// Resolve finds a path that is given in a file in dir.
func Resolve(dir, given string) string {
	if home, err := os.UserHomeDir(); err == nil && (given == "~" || strings.HasPrefix(given, "~/")) {
		return filepath.Join(home, given[1:])
	} else if filepath.IsAbs(given) {
		return given
	}
	return filepath.Join(dir, given)
}
