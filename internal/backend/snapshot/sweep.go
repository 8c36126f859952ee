package snapshot

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// The sweep ends at any of these, since a workdir may be a home folder.
const (
	mostEntriesSwept = 20_000
	mostFilesSwept   = 2_000
	mostBytesSwept   = 32 << 20
	largestSwept     = 1 << 20
	// mostInFolder is far more than a folder of code has.
	mostInFolder = 1_000
)

var configFolders = []string{"conf", "config", "configs"}

// folder is one that waits to be swept.
type folder struct {
	path string
	// root is set for one that the job is known to use, and config for one of settings, such as Hydra's.
	root, config bool
}

// sweep copies the code that no import statement names, such as a plug-in, nearest first.
func (c *collector) sweep() {
	var near, far []folder // those under folders with code come first
	for _, root := range c.roots {
		near = append(near, folder{path: root, root: true})
	}
	for _, path := range slices.Sorted(maps.Keys(c.files)) {
		if filepath.Ext(path) == ".py" {
			near = append(near, folder{path: filepath.Dir(path)})
		}
	}
	seen := map[string]bool{}
	entriesLeft := mostEntriesSwept
	fileLimit, byteLimit := len(c.files)+mostFilesSwept, c.bytes+mostBytesSwept
	hasRoom := func() bool { return len(c.files) < fileLimit && c.bytes < byteLimit }
	for len(near)+len(far) > 0 && entriesLeft > 0 && hasRoom() {
		if len(near) == 0 {
			near, far = far[:1:1], far[1:]
		}
		next := near[0]
		near = near[1:]
		if seen[next.path] {
			continue
		}
		seen[next.path] = true
		entries := list(next.path)
		entriesLeft -= 1 + len(entries)
		files, inner, hasCode := next.classify(entries)
		for _, path := range files {
			if hasRoom() {
				c.add(path, largestSwept)
			}
		}
		if hasCode || next.config {
			near = append(near, inner...)
		} else {
			far = append(far, inner...)
		}
	}
}

// classify picks out a folder's code and settings, and the folders that may have more. It follows no link to a folder, which is usually data.
func (f folder) classify(entries []fs.DirEntry) (files []string, inner []folder, hasCode bool) {
	if !f.root && slices.ContainsFunc(entries, marksForeign) || hasAny(f.path, indexName) {
		return nil, nil, false
	}
	hasCode = slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return filepath.Ext(e.Name()) == ".py" })
	// Elsewhere, what is named like settings is likely a record that some run left among its outputs.
	amongCode := hasCode || f.root
	for _, entry := range entries {
		name := entry.Name()
		suffix := filepath.Ext(name)
		path := filepath.Join(f.path, name)
		config := f.config || amongCode && slices.Contains(configFolders, strings.TrimSuffix(name, suffix))
		switch {
		case strings.HasPrefix(name, ".") || slices.Contains([]string{"__pycache__", "node_modules", "site-packages", "dist-packages"}, name):
		case entry.IsDir() && (!f.root || !isInstalled(path)):
			inner = append(inner, folder{path: path, config: config})
		case suffix == ".py" || config && slices.Contains(configSuffixes, suffix):
			files = append(files, path)
		}
	}
	return files, inner, hasCode
}

// list returns the first entries of a folder, by name.
func list(dir string) []fs.DirEntry {
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0) // opening a pipe would wait for its writer
	if err != nil {
		return nil
	}
	defer file.Close()
	entries, _ := file.ReadDir(mostInFolder) // those before an error will do
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}

// marksForeign reports whether an entry shows its folder to be an environment, or Motley's state.
func marksForeign(entry fs.DirEntry) bool {
	return slices.Contains([]string{"pyvenv.cfg", "conda-meta", "motley.db"}, entry.Name()) || isDistribution(entry)
}

func isDistribution(entry fs.DirEntry) bool { return filepath.Ext(entry.Name()) == ".dist-info" }

// holdsDistributions reports whether pip has installed into a folder, as with --target.
func holdsDistributions(dir string) bool { return slices.ContainsFunc(list(dir), isDistribution) }
