package local

import (
	"os"
	"path/filepath"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/lockfile"
)

// watch learns of a supervisor's exit, which await waits for.
func (b *Backend) watch(c *claim, await func()) {
	c.gone = make(chan struct{})
	go func() {
		await()
		close(c.gone)
		select {
		case b.changed <- struct{}{}:
		default:
		}
	}()
}

// supervised reports whether a gang's supervisor lives. Once that is watched, the answer does not depend on its folder.
func (b *Backend) supervised(c *claim, dir string) (bool, error) {
	if c.gone == nil {
		lock := filepath.Join(dir, lockName)
		if held, err := lockfile.Held(lock); !held {
			return false, err
		}
		b.watch(c, func() { lockfile.Await(lock) })
	}
	select {
	case <-c.gone:
		return false, nil
	default:
		return true, nil
	}
}

// Observe implements backend.Backend.
func (b *Backend) Observe(id backend.Gang, heard job.Heard) (backend.Observation, error) {
	if b.gangs[id] == nil {
		b.adopt(id)
	}
	c, dir, seen := b.gangs[id], b.gangDir(id), backend.Observation{Cursor: heard.Cursor}
	// This comes first, so that an ended gang's reports are all there to read.
	alive, err := b.supervised(c, dir)
	if err != nil {
		return seen, err
	}
	if !alive && !hasRun(dir) {
		delete(b.gangs, id)
		if c.gone != nil && isMissing(dir, claimName) {
			return backend.Observation{Exit: &backend.Exit{Failure: "its folder " + dir + " was removed"}}, nil
		}
		return backend.Observation{Absent: true}, nil
	}
	if log, err := os.Stat(logPath(dir, 0)); err == nil {
		seen.Wrote = backend.Unix(log.ModTime())
	}
	var all bool
	seen.Reports, seen.Cursor, all, err = readReports(filepath.Join(dir, reportsName), heard.Cursor)
	if trimReports(filepath.Join(dir, reportsName), heard.Cursor, seen.Cursor); err != nil || alive || !all {
		return seen, err
	}
	for _, report := range seen.Reports {
		heard.NoteCrash(report, len(c.Devices))
	}
	if seen.Exit = readExit(dir, heard.Crashes); seen.Exit == nil {
		if orphans, err := lockfile.Held(filepath.Join(dir, workersLockName)); orphans || err != nil {
			stopOrphans(dir)
			return seen, err
		}
		// Under this process, a lost supervisor is a failure; retrying could go on for ever.
		seen.Exit = &backend.Exit{Interrupted: c.gone == nil, Failure: "its supervisor was killed, or could not write to " + dir}
	}
	if standsBy(dir) {
		err = os.Remove(filepath.Join(dir, workersLockName))
	}
	delete(b.gangs, id)
	return seen, err
}

// stopOrphans stands in for a lost supervisor: it has the Python package save, and enforces a stop whose grace is over.
func stopOrphans(dir string) {
	post(dir, job.Order{Kind: job.Stop})
	asked, err := os.Stat(filepath.Join(dir, stopName))
	if stop := (stopOrder{}); err == nil && readSlip(dir, stopName, &stop) && backend.Now() >= backend.Unix(asked.ModTime())+stop.Grace {
		killHolders(filepath.Join(dir, workersLockName))
	}
}
