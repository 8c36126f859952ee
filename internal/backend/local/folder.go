package local

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/motley-scheduler/motley/internal/backend"
)

// The files in a gang's folder.
const (
	lockName = "lock" // held for as long as the supervisor lives
	// workersLockName is inherited by the workers, in case they outlive the supervisor. It is made just
	// before them, so a gang without it has never run.
	workersLockName = "workers.lock"
	mailboxName     = "mailbox" // there while the Python package is listening for orders
	gateName        = "gate"    // empty while the gang stands by
	reportsName     = "reports.jsonl"
	programName     = "program.json"
	// The slips.
	claimName = "claim.json"
	stopName  = "stop.json"
	exitName  = "exit.json"
)

// JobDir returns the folder of a job's logs and checkpoints.
func JobDir(root string, id int64, name string) string {
	return filepath.Join(root, fmt.Sprintf("%d-%s", id, name))
}

func (b *Backend) gangDir(g backend.Gang) string {
	return filepath.Join(JobDir(b.root, g.Job, g.Name), fmt.Sprintf("start-%d", g.Generation))
}

// makeGangDir sets aside room for the stop and exit files, so that a full disk can lose neither.
func makeGangDir(dir string, c *claim, standBy bool) error {
	if err := errors.Join(os.RemoveAll(dir), os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	const roomPerWorker = 256
	claimed, _ := json.Marshal(c) // plain fields cannot fail
	blank := bytes.Repeat([]byte(" "), roomPerWorker*(1+len(c.Devices)))
	files := map[string][]byte{claimName: claimed, stopName: blank[:roomPerWorker], exitName: blank}
	if standBy {
		files[gateName] = nil
	}
	for name, text := range files {
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// writeSlip writes over the start of a file that makeGangDir made.
func writeSlip(dir, name string, value any) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(value), file.Sync(), file.Close())
}

// readSlip reports whether the file holds a whole value.
func readSlip(dir, name string, value any) bool {
	text, _ := os.ReadFile(filepath.Join(dir, name)) // one that is missing holds none
	line, _, _ := bytes.Cut(text, []byte("\n"))
	return json.Unmarshal(line, value) == nil
}

func isMissing(dir, name string) bool {
	_, err := os.Stat(filepath.Join(dir, name))
	return errors.Is(err, os.ErrNotExist)
}

func hasRun(dir string) bool { return !isMissing(dir, workersLockName) }

func standsBy(dir string) bool {
	gate, err := os.Stat(filepath.Join(dir, gateName))
	return err == nil && gate.Size() == 0
}

// Forget implements backend.Backend.
func (b *Backend) Forget(id int64, name string) error {
	dir := JobDir(b.root, id, name)
	entries, _ := os.ReadDir(dir) // a job that never started has no folder
	for _, entry := range entries {
		if isStart, _ := filepath.Match("start-*", entry.Name()); isStart {
			if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	_ = os.Remove(dir) // only if it is empty
	return nil
}
