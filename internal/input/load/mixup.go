package load

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/input"
)

// fileKind is what a file holds, and where such a file belongs.
type fileKind struct{ name, use string }

var (
	modelKind   = fileKind{name: "a model"}
	jobKind     = fileKind{"a job file", "give it to motley run or motley submit"}
	traceKind   = fileKind{"a trace of jobs", "give it to motley compare or motley simulate"}
	clusterKind = fileKind{"a cluster", "give it after --cluster"}
)

var jobSpec = regexp.MustCompile(`(?m)^command:`)

// explainMixUp replaces the refusal of a file that is plainly of another kind than the wanted one.
func explainMixUp(file *input.File, wanted fileKind, refusal error) error {
	found := wanted
	switch {
	case refusal == nil || wanted == jobKind && strings.Contains(file.Text(), "command"):
	case jobSpec.MatchString(file.Text()):
		found = jobKind
	case isTrace(file):
		found = traceKind
	case importer.Recognise(file) == importer.Surely:
		found = clusterKind
	}
	if found == wanted {
		return refusal
	}
	return input.Place{File: file.Name}.Refuse(found.name+", not "+wanted.name, found.use)
}

// openJob tells those who name a script or a command, as they would to sbatch or torchrun, what to write.
func openJob(path string) (*input.File, error) {
	const fix = `give a YAML file with a line such as "command: python train.py"`
	place := input.Place{File: path}
	switch {
	case slices.Contains([]string{".py", ".sh", ".sbatch", ".slurm"}, filepath.Ext(path)):
		return nil, place.Refuse("a script, not a job file", fix)
	case !exists(path):
		return nil, place.Refuse("there is no such job file", fix)
	case isDir(path):
		return nil, place.Refuse("a folder", "give the job file in it")
	}
	return Document(path)
}
