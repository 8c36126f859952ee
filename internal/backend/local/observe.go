package local

import (
	"os"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/supervisor"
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
func (b *Backend) supervised(c *claim, folder supervisor.Folder) (bool, error) {
	if c.gone == nil {
		lock := folder.Path(lockName)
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
func (b *Backend) Observe(id backend.GangID, heard job.Heard) (backend.Observation, error) {
	if b.gangs[id] == nil {
		b.adopt(id)
	}
	c, folder := b.gangs[id], b.folder(id)
	// This comes first, so that an ended gang's reports are all there to read.
	alive, err := b.supervised(c, folder)
	if err != nil {
		return backend.Observation{}, err
	}
	if !alive && !hasRun(folder) {
		delete(b.gangs, id)
		if c.gone != nil && folder.Lacks(claimName) {
			return backend.Observation{Exit: &backend.Exit{Failure: "its folder " + string(folder) + " was removed"}}, nil
		}
		return backend.Observation{Absent: true}, nil
	}
	seen, all, err := folder.News(heard.Cursor)
	if err != nil || alive || !all {
		return seen, err
	}
	for _, report := range seen.Reports {
		heard.NoteCrash(report, len(c.Devices))
	}
	if outcome, ok := folder.Outcome(0); ok {
		seen.Exit = folder.Exit([]supervisor.Outcome{outcome}, heard.Crashes)
	} else if orphans, err := lockfile.Held(folder.Path(workersLockName)); orphans || err != nil {
		stopOrphans(folder)
		return seen, err
	} else {
		// Under this process, a lost supervisor is a failure; retrying could go on for ever.
		seen.Exit = &backend.Exit{Interrupted: c.gone == nil, Failure: "its supervisor was killed, or could not write to " + string(folder)}
	}
	if folder.StandsBy() {
		err = os.Remove(folder.Path(workersLockName))
	}
	delete(b.gangs, id)
	return seen, err
}
