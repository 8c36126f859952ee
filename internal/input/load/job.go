package load

import (
	"path/filepath"
	"slices"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// Job reads a job spec.
func Job(path string) (*job.Spec, error) {
	spec, _, err := readJob(path)
	return spec, err
}

// Submission checks a job file, and packs it with the files that it names, for a server to read again.
func Submission(path string) (api.Submission, error) {
	_, submission, err := readJob(path)
	return submission, err
}

func readJob(path string) (spec *job.Spec, sent api.Submission, err error) {
	const fix = `give a YAML file with a line such as "command: python train.py"`
	place := input.Place{File: path}
	switch {
	case slices.Contains([]string{".py", ".sh", ".sbatch", ".slurm"}, filepath.Ext(path)): // as sbatch and torchrun take
		return nil, sent, place.Refuse("a script, not a job file", fix)
	case !exists(path):
		return nil, sent, place.Refuse("there is no such job file", fix)
	case isDir(path):
		return nil, sent, place.Refuse("a folder", "give the job file in it")
	}
	file, err := Document(path)
	if err != nil {
		return nil, sent, err
	}
	dir, err := filepath.Abs(filepath.Dir(path))
	if err != nil {
		return nil, sent, err
	}
	sent = api.Submission{File: path, Spec: file.Text(), Attached: map[string]api.File{}}
	resolve := func(given string) string { return Resolve(dir, given) }
	spec, err = job.ReadSpec(file, resolve,
		func(name string) (model.Model, error) {
			m, named, err := readModel(filepath.Dir(path), name)
			if named != nil {
				sent.Attached[name] = api.File{Label: m.Name, Text: named.Text()}
			}
			return m, err
		},
		func(name string, limit int) (*input.File, error) {
			named, err := open(resolve(name), limit)
			if err == nil {
				sent.Attached[name] = api.File{Text: named.Text()}
			}
			return named, err
		})
	if err == nil {
		sent.Workdir = spec.Dir
	} else if !file.IsDocument() {
		err = place.Refuse("not a job file, as it is neither YAML nor JSON", fix)
	}
	return spec, sent, err
}
