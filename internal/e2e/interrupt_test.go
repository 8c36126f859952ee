package e2e

import (
	"syscall"
	"testing"
	"time"
)

func TestCtrlCCheckpointsAndTheSameCommandResumes(t *testing.T) {
	dir := t.TempDir()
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
	dir := t.TempDir()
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

func TestACrashIsBlamedOnTheWorkerThatCausedIt(t *testing.T) {
	dir := t.TempDir()
	touch(dir, "hurry")
	run := motleyRun(t, dir, trainingJob(t, dir, "gpus: 2\nenv: {CRASH_RANK: 1}"), write(dir, "other.yaml", "command: exit 0"))
	run.expect(t, 1, "train failed: worker 1", "ValueError: the cause of it all", "other succeeded")
	requireNoProcesses(t, dir)
}

const stubborn = "command: trap '' TERM; setsid sleep 600 & touch up; sleep 600\nresumable: true\n"

func TestProcessesThatIgnoreTheStopAreKilledAfterTheGrace(t *testing.T) {
	dir := t.TempDir()
	run := motleyRun(t, dir, write(dir, "stubborn.yaml", stubborn+"grace: 0.2s"))
	eventually(t, "it runs", exists(dir, "up"))
	run.ctrlC()
	run.expect(t, 130)
	requireNoProcesses(t, dir)
}

func TestASecondCtrlCKillsAtOnce(t *testing.T) {
	dir := t.TempDir()
	run := motleyRun(t, dir, write(dir, "stubborn.yaml", stubborn+"grace: 24h"))
	eventually(t, "it runs", exists(dir, "up"))
	eventually(t, "all have exited", func() bool {
		run.ctrlC()
		time.Sleep(time.Second)
		return len(processesIn(t, dir)) == 0
	})
	run.expect(t, 130, "a second Ctrl-C kills them")
}
