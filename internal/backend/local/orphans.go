package local

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/lockfile"
)

// stopOrphans reports whether a lost supervisor has left workers. If so, it has the Python package save, and enforces a stop whose grace is over.
func stopOrphans(folder supervisor.Folder) (bool, error) {
	lock := folder.Path(workersLockName)
	if held, err := lockfile.Held(lock); !held {
		return false, err
	}
	folder.Post(job.Order{Kind: job.Stop})
	if folder.Overdue() {
		killHolders(lock)
	}
	return true, nil
}

// killHolders kills the processes that have a file open. Without /proc, it finds none.
func killHolders(path string) {
	path, _ = filepath.EvalSymlinks(path)
	links, _ := filepath.Glob("/proc/[0-9]*/fd/*") // the pattern is valid
	for _, link := range links {
		if target, err := os.Readlink(link); err == nil && target == path {
			if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(filepath.Dir(link)))); err == nil {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
		}
	}
}
