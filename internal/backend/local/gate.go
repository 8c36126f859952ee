package local

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/lockfile"
)

// Release implements backend.Backend.
func (b *Backend) Release(id backend.Gang) error {
	return os.WriteFile(filepath.Join(b.gangDir(id), gateName), []byte("go\n"), 0o600)
}

// makeGangDir takes the place of a gang that stood by and was never released. Any other folder that is
// already there is refused, as it would pass off another run's files as this gang's.
func makeGangDir(dir string, standBy bool) error {
	if gate, err := os.Stat(filepath.Join(dir, gateName)); err == nil && gate.Size() == 0 {
		if err := removeWhenGone(dir); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o700); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil || !standBy {
		return err
	}
	return os.WriteFile(filepath.Join(dir, gateName), nil, 0o600)
}

// removeWhenGone has to wait only for workers that a killed scheduler left, and those are already ending.
func removeWhenGone(dir string) error {
	deadline := time.Now().Add(2 * time.Duration(leftoverGrace) * time.Second)
	for _, name := range []string{lockName, workersLockName} {
		for held, err := lockfile.Held(filepath.Join(dir, name)); held || err != nil; held, err = lockfile.Held(filepath.Join(dir, name)) {
			if err != nil {
				return err
			}
			if time.Now().After(deadline) {
				return fmt.Errorf("workers of an earlier start still use %s", dir)
			}
			time.Sleep(sweepEvery)
		}
	}
	return os.RemoveAll(dir)
}
