package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/reference"
)

func TestCtrlCCheckpointsAndTheSameCommandResumes(t *testing.T) {
	dir := parallelDir(t)
	spec := trainingJob(t, dir, "gpus: 2")
	first := motleyRun(t, dir, spec)
	eventually(t, "it trains", exists(dir, "step-1"))
	first.ctrlC()
	first.expect(t, 130, "saved", "Run the same command to continue")
	requireNoProcesses(t, dir)

	touch(dir, "hurry")
	motleyRun(t, dir, spec).expect(t, 0, "train resumes from step", "100/100")
	requireBaselineWeights(t, dir)
}

func TestJobsSaveWhenMotleyItselfIsKilled(t *testing.T) {
	dir := parallelDir(t)
	spec := trainingJob(t, dir, "")
	first := motleyRun(t, dir, spec)
	eventually(t, "it trains", exists(dir, "step-1"))
	must(0, first.Process.Signal(syscall.SIGKILL))
	first.expect(t, -1)

	second := motleyRun(t, dir, spec)
	eventually(t, "it starts again", exists(dir, ".motley/jobs/1-train/start-2"))
	touch(dir, "hurry")
	second.expect(t, 0, "was running when Motley last ended", "train resumes from step")
	requireNoProcesses(t, dir)
	requireBaselineWeights(t, dir)
}

func TestWorkersThatOutliveTheirSupervisorAreNotStartedTwice(t *testing.T) {
	dir := parallelDir(t)
	spec := write(dir, "orphan.yaml", `command: |
  [ $MOTLEY_GENERATION = 1 ] || exec test -e gone
  (until [ -e release ]; do sleep 0.1; done; touch gone) &
  echo $PPID > supervisor.tmp && mv supervisor.tmp supervisor && wait`)
	first := motleyRun(t, dir, spec)
	eventually(t, "it runs", exists(dir, "supervisor"))
	supervisor := number(read(dir, "supervisor"))
	must(0, first.Process.Signal(syscall.SIGSTOP))
	must(0, syscall.Kill(supervisor, syscall.SIGKILL))
	must(0, first.Process.Kill())
	first.expect(t, -1)

	second := motleyRun(t, dir, spec)
	time.Sleep(time.Second) // room for a wrong start, which would fail
	touch(dir, "release")
	second.expect(t, 0, "orphan succeeded")
}

func TestACrashIsBlamedOnTheWorkerThatCausedIt(t *testing.T) {
	dir := parallelDir(t)
	touch(dir, "hurry")
	spec := fmt.Sprintf("command: [%q, %q, weights.pt]\ngpus: 2\nenv: {CRASH_RANK: 1}", reference.Python(t), script("train.py"))
	run := motleyRun(t, dir, write(dir, "train.yaml", spec), write(dir, "other.yaml", "command: exit 0"))
	run.expect(t, 1, "train failed: worker 1", "ValueError: the cause of it all", "other succeeded")
	requireNoProcesses(t, dir)
}

const stubborn = "command: trap '' TERM; setsid sleep 600 & touch up; sleep 600\nresumable: true\n"

func TestProcessesThatIgnoreTheStopAreKilledAfterTheGrace(t *testing.T) {
	dir := parallelDir(t)
	run := motleyRun(t, dir, write(dir, "stubborn.yaml", stubborn+"grace: 0.2s"))
	eventually(t, "it runs", exists(dir, "up"))
	run.ctrlC()
	run.expect(t, 130)
	requireNoProcesses(t, dir)
}

func TestASecondCtrlCKillsAtOnce(t *testing.T) {
	dir := parallelDir(t)
	run := motleyRun(t, dir, write(dir, "stubborn.yaml", stubborn+"grace: 24h"))
	eventually(t, "it runs", exists(dir, "up"))
	eventually(t, "all have exited", func() bool {
		run.ctrlC()
		time.Sleep(time.Second)
		return len(processesIn(t, dir)) == 0
	})
	run.expect(t, 130, "a second Ctrl-C kills them")
}
