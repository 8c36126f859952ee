package supervisor

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/job"
)

func TestWhatHappenedFirstIsBlamed(t *testing.T) {
	failed := Outcome{Ending: 2, Failures: []Failure{{Rank: 1, How: "exited with status 3", Status: 3}}}
	for name, c := range map[string]struct {
		other       Outcome
		interrupted bool
		failure     string
		cause       job.Cause
	}{
		"another part succeeded":           {other: Outcome{Ending: 1}, failure: "worker 1 exited with status 3"},
		"another was stopped before":       {other: Outcome{Ending: 1, Interrupted: true}, interrupted: true, failure: "worker 1 exited with status 3"},
		"another was stopped after":        {other: Outcome{Ending: 3, Interrupted: true, Failures: []Failure{{Ordered: true}}}, failure: "worker 1 exited with status 3"},
		"another was lost, who knows when": {other: Lost(4, "lost its node"), failure: "worker 4 lost its node", cause: job.Lost},
	} {
		if exit, _ := Judge([]Outcome{failed, c.other}, nil); exit.Interrupted != c.interrupted || exit.Failure != c.failure || exit.Cause != c.cause {
			t.Errorf("%s: got %+v", name, exit)
		}
	}
}

func TestACrashAtAStepNamesIt(t *testing.T) {
	failed := []Outcome{{Failures: []Failure{{Rank: 1, Status: 1}, {Rank: 0, Status: 1}}}}
	for cause, words := range map[job.Cause]string{job.NotANumber: "NaN or infinite at step 42", job.NoCheckpoint: "step 42 had been saved"} {
		exit, _ := Judge(failed, []job.Crash{{Rank: 1, Cause: job.Lost}, {Rank: 0, Cause: cause, Step: 42}})
		if exit.Cause != cause || !strings.Contains(exit.Failure, words) {
			t.Errorf("got %+v", exit)
		}
	}
}
