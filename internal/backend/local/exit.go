package local

import (
	"fmt"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

// readExit returns nil if the supervisor left no word.
func readExit(dir string, crashes []job.Crash) *backend.Exit {
	var outcome gangOutcome
	if !readSlip(dir, exitName, &outcome) {
		return nil
	}
	exit := &backend.Exit{Interrupted: outcome.Interrupted, At: outcome.Ended}
	if culprit, ok := blame(outcome.Failures, crashes); ok {
		exit.Failure, exit.Cause = fmt.Sprintf("worker %d %s", culprit.Rank, culprit.How), culprit.Cause
		exit.Status, exit.Log = culprit.Status, logPath(dir, culprit.Rank)
		exit.LogTail = tail(exit.Log)
	}
	return exit
}

// blame finds the worker that brought down the rest, which is not always the first to exit.
// A crash counts even with no failed exit, which a shell's pipe would hide.
func blame(failures []workerFailure, crashes []job.Crash) (workerFailure, bool) {
	reported := func(crash job.Crash) workerFailure {
		how := map[job.Cause]string{job.OutOfMemory: "ran out of memory", job.WrongPlan: "cannot run its plan", job.Lost: "lost touch with the others"}
		failure := workerFailure{Rank: crash.Rank, How: how[crash.Cause], Cause: crash.Cause}
		if failure.How == "" {
			failure.How = "raised an exception"
		}
		if i := slices.IndexFunc(failures, func(f workerFailure) bool { return f.Rank == crash.Rank }); i >= 0 {
			failure.Status = failures[i].Status
		}
		return failure
	}
	if len(failures) > 0 && failures[0].Cause != "" {
		return failures[0], true
	}
	if i := slices.IndexFunc(crashes, func(c job.Crash) bool { return c.Cause != job.Lost }); i >= 0 {
		return reported(crashes[i]), true
	}
	for _, failure := range failures {
		if !slices.ContainsFunc(crashes, func(c job.Crash) bool { return c.Rank == failure.Rank }) && !failure.Ordered {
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
