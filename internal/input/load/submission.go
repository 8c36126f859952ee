package load

import (
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// Submission checks a job file, and packs it with the files that it names, for a server to read again.
func Submission(path string) (api.Submission, error) {
	submission := api.Submission{File: path, Attached: map[string]api.File{}}
	file, err := openJob(path)
	if err != nil {
		return submission, err
	}
	spec, err := readJob(file, func(name, label string, named *input.File) {
		submission.Attached[name] = api.File{Label: label, Text: named.Text()}
	})
	if err != nil {
		return submission, err
	}
	submission.Spec, submission.Workdir = file.Text(), spec.Dir
	return submission, nil
}

// Document reads a YAML or JSON file.
func Document(path string) (*input.File, error) { return open(path, input.DocumentLimit) }
