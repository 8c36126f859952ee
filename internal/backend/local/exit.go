package local

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

func readExit(dir string, crashes []job.Report) (*backend.Exit, error) {
	text, err := os.ReadFile(filepath.Join(dir, exitName))
	if err != nil {
		return nil, err
	}
	var outcome gangOutcome
	if json.Unmarshal(text, &outcome) != nil {
		return nil, fs.ErrNotExist // cut short by a crash of the machine
	}
	exit := &backend.Exit{Interrupted: outcome.Interrupted}
	if culprit, ok := blame(outcome.Failures, crashes); ok {
		exit.Failure, exit.Cause = fmt.Sprintf("worker %d %s", culprit.Rank, culprit.How), culprit.Cause
		exit.Log = logPath(dir, culprit.Rank)
		exit.LogTail = tail(exit.Log)
	}
	return exit, nil
}

// blame finds the worker that brought down the rest, which is not always the first to exit.
// A crash counts even with no failed exit, which a shell's pipe would hide.
func blame(failures []workerFailure, crashes []job.Report) (workerFailure, bool) {
	reported := func(crash job.Report) workerFailure {
		how := map[job.Cause]string{job.OutOfMemory: "ran out of memory", job.WrongPlan: "cannot run its plan", job.Lost: "lost touch with the others"}
		if how[crash.Cause] == "" {
			return workerFailure{Rank: crash.Rank, How: "raised an exception"}
		}
		return workerFailure{Rank: crash.Rank, How: how[crash.Cause], Cause: crash.Cause}
	}
	if len(failures) > 0 && failures[0].Cause != "" {
		return failures[0], true
	}
	if i := slices.IndexFunc(crashes, func(c job.Report) bool { return c.Cause != job.Lost }); i >= 0 {
		return reported(crashes[i]), true
	}
	for _, failure := range failures {
		if !slices.ContainsFunc(crashes, func(c job.Report) bool { return c.Rank == failure.Rank }) && !failure.Ordered {
			return failure, true
		}
	}
	switch {
	case len(crashes) > 0:
		return reported(crashes[0]), true
	case len(failures) > 0:
		return failures[0], true
	}
	return workerFailure{}, false
}

func logPath(dir string, rank int) string {
	return filepath.Join(dir, fmt.Sprintf("worker-%d.log", rank))
}

// tail returns the last lines of a log, or nothing if it cannot be read.
func tail(path string) string {
	const mostBytes, mostLines = 4096, 15
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	_, _ = file.Seek(-mostBytes, io.SeekEnd) // a shorter file is read from its start
	text, _ := io.ReadAll(file)
	lines := bytes.Split(bytes.TrimRight(text, "\n"), []byte("\n"))
	return string(bytes.Join(lines[max(0, len(lines)-mostLines):], []byte("\n")))
}
