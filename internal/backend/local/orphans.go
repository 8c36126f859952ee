package local

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
)

// stopOrphans stands in for a lost supervisor: it has the Python package save, and enforces a stop whose grace is over.
func stopOrphans(folder supervisor.Folder) {
	folder.Post(job.Order{Kind: job.Stop})
	if folder.Overdue() {
		killHolders(folder.Path(workersLockName))
	}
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
