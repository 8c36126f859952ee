package load

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/input"
)

// Inventory reads a cluster: a file in any format, an example's name, or the inline form 8xa100.
// It may be given more types than the catalog has.
func Inventory(name string, names cluster.Names, more ...cluster.GPU) (*importer.Inventory, error) {
	reader := importer.Reader{More: more, Names: names, Beside: beside}
	if !exists(name) {
		if example, ok := cluster.Example(name); ok {
			return reader.Read(example)
		}
		if isInline(name) {
			return reader.ReadInline(name)
		}
		if _, known := cluster.Builtin().Find(name); known {
			return nil, fmt.Errorf("%s is a type of GPU; say how many there are, as in 8x%s", input.Quote(name), name)
		}
		if strings.ContainsAny(name, "./") {
			return nil, input.Place{File: name}.Refuse("there is no such file", "give a cluster's file, or a list such as 8xa100")
		}
		return nil, fmt.Errorf("%s is not a cluster file, a list such as 8xa100, or an example; for an example, %s",
			input.Quote(name), input.Suggest(name, cluster.ExampleNames()))
	}
	if isDir(name) {
		return nil, input.Place{File: name}.Refuse("a folder", "give the file in it that lists the nodes, such as slurm.conf or cluster.csv")
	}
	return streamOutput(name, func(file *input.File) (*importer.Inventory, error) {
		if isTrace(file) {
			return nil, input.Place{File: name}.Refuse("a trace of jobs, not a cluster", "give --cluster one of "+importer.FormatNames)
		}
		return reader.Read(file)
	})
}

func isInline(name string) bool { return cluster.IsInline(name) && !strings.ContainsAny(name, "./") }

// beside opens the ordinary files that a pattern in another file matches. A configuration is often
// a copy from another machine, so an absolute path that is not here is looked for in the copy's folder.
func beside(from *input.File, pattern string) (files []*input.File, err error) {
	dir := filepath.Dir(from.Name)
	var paths []string
	if filepath.IsAbs(pattern) {
		paths = matches("/", pattern)
		for rest := pattern; rest != "" && len(paths) == 0; {
			_, rest, _ = strings.Cut(rest, "/")
			paths = matches(dir, rest)
		}
	} else {
		paths = matches(dir, pattern)
	}
	size := 0
	for _, path := range paths {
		file, err := open(path, input.TableLimit)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
		size += len(file.Text())
		if size > input.TableLimit {
			break // enough for the reader to refuse
		}
	}
	return files, nil
}

// matches lists the regular files that a pattern names. As in Slurm, only its last part may have a *.
func matches(dir, pattern string) (paths []string) {
	dir, pattern = filepath.Split(filepath.Join(dir, pattern))
	names := []string{pattern}
	if strings.Contains(pattern, "*") {
		names, _ = fs.Glob(os.DirFS(filepath.Clean(dir)), pattern) // a bad pattern matches nothing
	}
	for _, name := range names {
		if info, err := os.Stat(filepath.Join(dir, name)); err == nil && info.Mode().IsRegular() {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths
}
