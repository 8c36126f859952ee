package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/motley-scheduler/motley/internal/reference"
)

const savesEveryStep = `env: {SAMPLE_S: 0.05, OPTIONS: '{"save_every_s": 0}'}` + "\n"

func TestAJobResumesWhenAnyRankIsKilled(t *testing.T) {
	dir := parallelDir(t)
	run := motleyRun(t, dir, trainingJob(t, dir, savesEveryStep+"gpus: 2"))
	eventually(t, "it has saved", saved(dir, 1))
	signalWorker(dir, 1, 0, syscall.SIGKILL)
	eventually(t, "it trains again", exists(dir, "trained-2"))
	signalWorker(dir, 2, 1, syscall.SIGKILL)
	touch(dir, "hurry")
	run.expect(t, 0, "train starts again", "2 → 2 → 2")
	requireBaselineWeights(t, dir)
}

func TestAJobThatIsAlwaysKilledFailsAfterItsRetries(t *testing.T) {
	dir := parallelDir(t)
	spec := write(dir, "doomed.yaml", "command: kill -9 $$\nresumable: true\nretries: 2")
	motleyRun(t, dir, spec).expect(t, 1, "after 2 restarts with no new checkpoint", "1 → 1 → 1")
}

func TestAWorkerOfAnOldGenerationCannotJoinTheNewOne(t *testing.T) {
	dir := parallelDir(t)
	// The new generation's second worker is held back, which leaves its place open.
	command := fmt.Sprintf(`command: |
  while [ $MOTLEY_GENERATION$RANK = 21 -a ! -e release ]; do sleep 0.05; done
  '%s' '%s' weights.pt
gpus: 2
`, reference.Python(t), script("train.py"))
	run := motleyRun(t, dir, write(dir, "train.yaml", command))
	eventually(t, "it trains", exists(dir, "trained-1"))
	signalWorker(dir, 1, 0, syscall.SIGTERM)
	eventually(t, "it starts again", exists(dir, "environment-2-0"))

	var old, current map[string]string
	must(0, json.Unmarshal([]byte(read(dir, "environment-1-1")), &old))
	must(0, json.Unmarshal([]byte(read(dir, "environment-2-0")), &current))
	old["MASTER_PORT"] = current["MASTER_PORT"] // which it could only guess
	stale := exec.CommandContext(t.Context(), reference.Python(t), script("train.py"), "stale.pt")
	stale.Dir = dir
	for name, value := range old {
		stale.Env = append(stale.Env, name+"="+value)
	}
	if out, err := stale.CombinedOutput(); err == nil || !strings.Contains(string(out), "belongs to start 2") {
		t.Fatalf("the old worker was not turned away (%v):\n%s", err, out)
	}
	touch(dir, "release")
	touch(dir, "hurry")
	run.expect(t, 0, "2 → 2 ")
	requireBaselineWeights(t, dir)
}

func TestAKillDuringASaveLeavesThePreviousCheckpoint(t *testing.T) {
	dir := parallelDir(t)
	run := motleyRun(t, dir, trainingJob(t, dir, savesEveryStep))
	eventually(t, "it has saved", saved(dir, 1))
	touch(dir, "hang-in-save")
	eventually(t, "it is saving", exists(dir, "saving"))
	signalWorker(dir, 1, 0, syscall.SIGKILL)
	must(0, os.Remove(filepath.Join(dir, "hang-in-save")))
	touch(dir, "hurry")
	run.expect(t, 0, "train starts again", "which loses 1 step")
	requireBaselineWeights(t, dir)
}

func TestTheGraceFollowsTheMeasuredSaveTime(t *testing.T) {
	dir := parallelDir(t)
	touch(dir, "slow-saves")
	run := motleyRun(t, dir, trainingJob(t, dir, `env: {SAMPLE_S: 0.02, OPTIONS: '{"save_every_s": 1}'}`+"\ngrace: 0.1s"))
	eventually(t, "it has saved twice", func() bool { return len(checkpoints(dir)) == 2 })
	run.ctrlC()
	run.expect(t, 130, "saved")
	if strings.Contains(run.output.String(), "The end of") {
		t.Errorf("it was killed:\n%s", &run.output)
	}
}

func TestAFullDiskOnOneRankEndsAllAndTheStepCanBeSavedAgain(t *testing.T) {
	dir := parallelDir(t)
	spec := trainingJob(t, dir, savesEveryStep+"gpus: 2\nplans: fsdp")
	run := motleyRun(t, dir, spec)
	eventually(t, "it has saved", saved(dir, 1))
	touch(dir, "disk-full")
	run.expect(t, 1, "train failed")
	requireNoProcesses(t, dir)

	must(0, os.Remove(filepath.Join(dir, "disk-full")))
	touch(dir, "hurry")
	motleyRun(t, dir, spec).expect(t, 0, "train resumes from step")
	requireBaselineWeights(t, dir)
}

func TestAJobSavesAndStopsWhenItsLoadersAreSignalledFirst(t *testing.T) {
	dir := parallelDir(t)
	run := motleyRun(t, dir, trainingJob(t, dir, `env: {SAMPLE_S: 0.05, OPTIONS: '{"num_workers": 2}'}`))
	eventually(t, "it trains", exists(dir, "step-2"))
	loaders := strings.Fields(read(dir, "loaders"))
	for _, loader := range loaders {
		must(0, syscall.Kill(number(loader), syscall.SIGTERM))
	}
	// Past what they had fetched ahead, a step needs loaders that are alive.
	last := len(must(filepath.Glob(filepath.Join(dir, "step-*"))))
	eventually(t, "it trains on", exists(dir, fmt.Sprint("step-", last+6)))
	signalWorker(dir, 1, 0, syscall.SIGTERM)
	eventually(t, "it trains again", exists(dir, "trained-2"))
	touch(dir, "hurry")
	run.expect(t, 0, "saved", "1 → 1 ")
	if len(loaders) != 2 {
		t.Errorf("it had loaders %v", loaders)
	}
	requireBaselineWeights(t, dir)
}
