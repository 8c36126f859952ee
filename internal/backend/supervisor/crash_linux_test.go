package supervisor

import (
	"fmt"
	"testing"

	"github.com/motley-scheduler/motley/internal/job"
)

// crashing has worker 1 report a crash, and then stay.
func crashing(cause job.Cause) string {
	return fmt.Sprintf(`if [ $RANK = 1 ]; then echo '{"version": 1, "event": "crashed", "rank": 1, "cause": %q}' >>start-1/reports.jsonl; touch up; fi
		ulimit -c 0; until [ -e up ]; do sleep 0.05; done; `, cause)
}

// PyTorch's watchdog ends a worker with SIGABRT.
func TestASignalIsBlamedUnlessACrashExplainsIt(t *testing.T) {
	ending := func(rank int, how string) string {
		return fmt.Sprintf("[ $RANK = %d ] || exec sleep 600; %s", rank, how)
	}
	for name, c := range map[string]struct {
		script string
		cause  job.Cause
	}{
		"an abort behind a shell":          {"ulimit -c 0; " + ending(0, `sh -c 'kill -ABRT $$'; exit $?`), job.Lost},
		"an abort after its own exception": {crashing("") + ending(1, "kill -ABRT $$"), ""},
		"an abort for another's memory":    {crashing(job.OutOfMemory) + ending(0, "kill -ABRT $$"), job.OutOfMemory},
		"an abort for another's GPU":       {crashing(job.HardwareFault) + ending(0, "kill -ABRT $$"), job.HardwareFault},
		"an abort, and an unknown error":   {crashing("") + ending(0, "kill -ABRT $$"), job.Lost},
		"a kill, which no crash leads to":  {crashing(job.WrongPlan) + ending(0, "kill -KILL $$"), job.Lost},
	} {
		t.Run(name, func(t *testing.T) {
			if exit := newTrial(t, 2, c.script).start().exit(); exit.Cause != c.cause || exit.Failure == "" || exit.Interrupted {
				t.Errorf("it ended with %+v", exit)
			}
		})
	}
}

func TestACrashIsBlamedOnceItsGangHasBeenEnded(t *testing.T) {
	trial := newTrial(t, 2, crashing(job.HardwareFault)+"exec sleep 600").start().awaitUp()
	trial.stop()
	if exit := trial.exit(); exit.Cause != job.HardwareFault || exit.Failure != "worker 1 met a fault in a GPU or the network" {
		t.Errorf("it ended with %+v", exit)
	}
}
