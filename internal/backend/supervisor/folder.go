package supervisor

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/snapshot"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

// formatVersion is that of orders and outcomes.
const formatVersion = 1

// Some of the files in a gang's folder.
const (
	gateName    = "gate" // empty while the gang stands by
	reportsName = "reports.jsonl"
	stopName    = "stop.json"
	// ProgramName holds the synthesised program, if the gang runs one.
	ProgramName = "program.json"
)

// Folder is the path of a gang's files. Its parts may share it, or each have its own.
// Where the scheduler sees it too, it is all that they need to talk.
type Folder string

// JobDir returns the folder of a job's logs and checkpoints.
func JobDir(root string, id int64, name string) string {
	return filepath.Join(root, fmt.Sprintf("%d-%s", id, name))
}

// FolderOf returns a gang's place in its JobDir.
func FolderOf(root string, g backend.GangID) Folder {
	return Folder(filepath.Join(JobDir(root, g.Job, g.Name), fmt.Sprintf("start-%d", g.Generation)))
}

// Checkpoints returns the folder for them in the same JobDir.
func (f Folder) Checkpoints() string { return filepath.Join(filepath.Dir(string(f)), "checkpoints") }

// Path returns that of one of its files.
func (f Folder) Path(name string) string { return filepath.Join(string(f), name) }

// Lacks reports whether a file is missing.
func (f Folder) Lacks(name string) bool {
	_, err := os.Stat(f.Path(name))
	return errors.Is(err, os.ErrNotExist)
}

// mailbox is there while the Python package is listening on a part's machine.
func (f Folder) mailbox(part int) string { return f.Path(fmt.Sprintf("mailbox-%d", part)) }

func exitName(part int) string { return fmt.Sprintf("exit-%d.json", part) }

// Prepare makes the order's folder afresh. It sets aside room for the stop and exit files, so that a full disk can lose neither.
// program is nil for a gang that runs none.
func (o *Order) Prepare(program []byte) error {
	if err := errors.Join(os.RemoveAll(string(o.Folder)), os.MkdirAll(string(o.Folder), 0o700)); err != nil {
		return err
	}
	room := func(workers int) []byte { return bytes.Repeat([]byte(" "), 256*(1+workers)) }
	files := map[string][]byte{stopName: room(0), reportsName: nil} // NFS remembers for a while that a file is missing
	for part, workers := range o.Parts {
		files[exitName(part)] = room(workers)
	}
	if o.Env["MOTLEY_GATE"] != "" {
		files[gateName] = nil
	}
	if program != nil {
		files[ProgramName] = program
	}
	if o.Snapshot != "" && o.Snapshot.Missing() {
		files[filepath.Base(o.Folder.logPath(0))] = fmt.Appendf(nil, "motley: the copy of the submitted code has gone from %s, so this start runs the code as it is now\n", o.Snapshot)
		o.Snapshot = ""
	}
	for name, text := range files {
		if err := os.WriteFile(o.Folder.Path(name), text, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// WriteSlip writes one line of JSON over the start of a file, which it creates only if flag has os.O_CREATE.
func (f Folder) WriteSlip(name string, flag int, value any) error {
	file, err := os.OpenFile(f.Path(name), os.O_WRONLY|flag, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(value), file.Sync(), file.Close())
}

// ReadSlip reports whether the file holds a whole value.
func (f Folder) ReadSlip(name string, value any) bool {
	text, _ := os.ReadFile(f.Path(name)) // one that is missing holds none
	line, _, _ := bytes.Cut(text, []byte("\n"))
	return json.Unmarshal(line, value) == nil
}

// StandsBy reports whether the gang was started early, and has not been released.
func (f Folder) StandsBy() bool {
	gate, err := os.Stat(f.Path(gateName))
	return err == nil && gate.Size() == 0
}

// Release opens the gate. Growing the file needs no room on the disk, and never leaves it empty again.
func (f Folder) Release() error { return os.Truncate(f.Path(gateName), 1) }

// stopOrder is the stop file.
type stopOrder struct {
	Grace units.Seconds `json:"grace_s"`
}

// Stop has every supervisor that sees the folder stop its workers.
func (f Folder) Stop(grace units.Seconds) error {
	if err := f.WriteSlip(stopName, 0, stopOrder{Grace: grace}); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil // without the file, a supervisor stops by itself
}

// Stopped reports whether the gang has been told to stop.
func (f Folder) Stopped() bool { return f.ReadSlip(stopName, &stopOrder{}) }

// Overdue reports whether the gang was told to stop, and its grace is over.
func (f Folder) Overdue() bool {
	asked, err := os.Stat(f.Path(stopName))
	stop := stopOrder{}
	return err == nil && f.ReadSlip(stopName, &stop) && backend.Now() >= backend.Unix(asked.ModTime())+stop.Grace
}

// Post hands an order to rank 0, as backend.Backend's Post does.
func (f Folder) Post(order job.Order) bool { return post(f.mailbox(0), order) }

func post(path string, order job.Order) bool {
	line, _ := json.Marshal(order) // plain fields cannot fail
	if posted, _ := os.ReadFile(path); order.Number > 0 && bytes.Contains(posted, line) {
		return true
	}
	mailbox, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	if err != nil {
		return false
	}
	defer mailbox.Close()
	_, err = mailbox.Write(append(line, '\n'))
	return err == nil
}

// Forget removes the folders of a job's gangs, and leaves its checkpoints.
func Forget(root string, id int64, name string) error {
	dir := JobDir(root, id, name)
	entries, _ := os.ReadDir(dir) // a job that never started has no folder
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), "start-") || strings.HasPrefix(entry.Name(), snapshot.WritesPrefix) {
			if err := os.RemoveAll(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	_ = os.Remove(dir) // only if it is empty
	return nil
}
