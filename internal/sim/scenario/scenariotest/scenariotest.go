// Package scenariotest lets a test give a scenario's files as text.
package scenariotest

import (
	"errors"
	"io/fs"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
)

// Source has these files, by name, and the built-in models.
func Source(files map[string]string) scenario.Source {
	return scenario.Source{
		Open: func(name string) (*input.File, error) {
			if text, ok := files[name]; ok {
				return input.NewFile(name, text), nil
			}
			return nil, fs.ErrNotExist
		},
		Model: func(name string) (model.Model, error) {
			if m, ok := model.Builtin(name); ok {
				return m, nil
			}
			return model.Model{}, errors.New("no such model")
		},
	}
}
