package supervisor

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/job"
)

// launcherScript gives its one worker the rank and the world size in its last two arguments. That lasts for several inspections.
const launcherScript = `import os, subprocess, sys
place = dict(RANK=sys.argv[-2], WORLD_SIZE=sys.argv[-1], LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
subprocess.run(["sleep", os.environ["LASTS"]], env=os.environ | place)`

// spawnScript starts as many processes as its argument says, each with a thread named as Gloo names its own.
const spawnScript = `import os, sys, time
for _ in range(int(sys.argv[1])):
    if os.fork() == 0:
        open("/proc/thread-self/comm", "w").write("pt_gloo_runloop")
        time.sleep(float(os.environ["LASTS"]))
        sys.exit()
os.wait()`

func TestAGangThatWouldTrainSeveralTimesOverFails(t *testing.T) {
	for name, c := range map[string]struct {
		workers       int
		script, words string
	}{
		"torchrun in a script":            {2, `python3 -S torchrun 0 1 | tee copy`, "with torchrun"},
		"a launcher of any name":          {2, `timeout 600 python3 -S tune 0 1`, "with a launcher"},
		"options that join no run":        {2, `python3 -S torchrun --nnodes=1:2 0 1`, "with torchrun"},
		"accelerate set up for several":   {2, `python3 -S accelerate launch 0 1`, "with accelerate launch"},
		"accelerate that passes ranks on": {2, `python3 -S accelerate launch $RANK 2`, ""},
		"spawned workers":                 {2, `python3 -S spawn 2`, "mp.spawn"},
		"a gang of one":                   {1, `python3 -S torchrun 0 1`, ""},
		"rank 0 alone":                    {2, `[ $RANK = 1 ] || python3 -S torchrun 0 2`, ""},
		"launchers that join up":          {2, `python3 -S torchrun --nnodes=2 $((1 - RANK)) 2`, ""},
		"one spawned process":             {2, `python3 -S spawn 1`, ""},
		"a shell's own variables":         {2, `RANK=0 LOCAL_RANK=0 sleep $LASTS; true`, ""},
	} {
		t.Run(name, func(test *testing.T) {
			t := newTrial(test, c.workers, "sh run.sh")
			t.write("run.sh", c.script)
			t.write("torchrun", launcherScript)
			t.write("accelerate", launcherScript)
			t.write("tune", launcherScript)
			t.write("spawn", spawnScript)
			if c.words == "" {
				t.Order.Env["LASTS"] = "1"
				if exit := t.start().exit(); exit.Failure != "" {
					t.Errorf("it ended with %+v", exit)
				}
				return
			}
			t.Order.Env["LASTS"] = "600"
			exit := t.start().exit()
			if exit.Cause != job.OwnWorkers || exit.Interrupted || !strings.Contains(exit.Failure, c.words) || !strings.Contains(exit.Failure, job.OwnWorkersFix) {
				t.Errorf("it ended with %+v", exit)
			}
		})
	}
}
