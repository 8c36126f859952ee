package snapshot

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func hasAny(dir string, names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool { return exists(filepath.Join(dir, name)) })
}

// resolveFolder returns a folder's absolute path, with no links. A relative path starts from dir.
func resolveFolder(dir, path string) string {
	if !filepath.IsAbs(path) {
		path = dir + "/" + path // Join would take ".." back over a link
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		return resolved
	}
	return filepath.Clean(path)
}

// resolveFile returns the name that a file has in a snapshot. The file itself may be a link.
func resolveFile(dir, path string) string {
	folder, name := filepath.Split(path)
	return filepath.Join(resolveFolder(dir, folder), name)
}

// isInstalled reports whether a folder is where Python or a package manager puts code.
func isInstalled(dir string) bool {
	if slices.Contains([]string{"/bin", "/usr/bin", "/usr/local/bin"}, dir) {
		return true
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		name := filepath.Base(dir)
		switch {
		case name == "site-packages" || name == "dist-packages":
			return true
		case strings.HasPrefix(name, "python") && hasAny(dir, "os.py"):
			return true
		// A project's own folder may be the root of its environment.
		case slices.Contains([]string{"bin", "lib", "lib64", "etc"}, name) && hasAny(filepath.Dir(dir), "pyvenv.cfg", "conda-meta"):
			return true
		}
	}
	return false
}

// projectRoots returns the folders at or above dir that are marked as a project's, up to its repository's.
func projectRoots(dir string) (roots []string) {
	home, _ := os.UserHomeDir() // it is no project, even if it is a repository of dotfiles
	home = resolveFolder("/", home)
	for ; dir != filepath.Dir(dir) && dir != home; dir = filepath.Dir(dir) {
		if hasAny(dir, ".git", ".hg") {
			return append(roots, dir)
		}
		if hasAny(dir, "pyproject.toml", "setup.py", "setup.cfg") {
			roots = append(roots, dir)
		}
	}
	return roots
}
