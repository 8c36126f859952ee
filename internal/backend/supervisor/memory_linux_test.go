package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/job"
)

// The counts are made up, and the kills real.
func TestOnlyAKillOfTheJobsOwnProcessIsForHostMemory(t *testing.T) {
	const count = `count() { echo oom_kill 5 >new; mv new "$1"; }; `
	for name, c := range map[string]struct {
		script string
		cause  job.Cause
	}{
		"the worker":                   {`count $OWN; kill -9 $$`, job.OutOfHostMemory},
		"a shell's command":            {`sh -c '` + count + `count $OWN; kill -9 $$'; exit $?`, job.OutOfHostMemory},
		"a data loader":                {`exec python3 -S loader.py`, job.OutOfHostMemory},
		"one in another cgroup":        {`count root/proc/vmstat; kill -9 $$`, job.Lost},
		"a neighbour, and then a kill": {`count $OWN; sleep 1.5; kill -9 $$`, job.Lost},
		"a neighbour, and an error":    {`count $OWN; exit 1`, ""},
	} {
		t.Run(name, func(test *testing.T) {
			t := newTrial(test, 1, count+c.script)
			cgroups := string(must(os.ReadFile("/proc/self/cgroup")))
			own := filepath.Join("root", cgroupCounters(cgroups)[0])
			t.SystemRoot, t.Order.Env["OWN"] = t.dir+"/root", own
			t.write("root/proc/self/cgroup", cgroups)
			t.write("root/proc/vmstat", "oom_kill 4\n")
			t.write(own, "oom_kill 4\n")
			t.write("loader.py", `import os, subprocess
loader = subprocess.Popen(["sleep", "600"])
loader.kill()
os.waitid(os.P_PID, loader.pid, os.WEXITED | os.WNOWAIT)
os.system(`+fmt.Sprintf("%q", count+"count $OWN; sleep 1")+`)
raise RuntimeError("DataLoader worker is killed by signal: Killed")`)
			exit := t.start().exit()
			if exit.Cause != c.cause || strings.Contains(exit.Failure, "host_memory_gib") != (c.cause == job.OutOfHostMemory) {
				t.Errorf("it ended with %+v", exit)
			}
		})
	}
}

func TestTheNarrowestCountOfKillsIsFollowed(t *testing.T) {
	for _, c := range []struct{ cgroups, counter string }{
		{"0::/job/step\n", "sys/fs/cgroup/job/step/memory.events"},
		{"0::/job/step/task\n", "sys/fs/cgroup/job/memory.events"},
		{"0::/\n", "sys/fs/cgroup/memory.events"},
		{"5:cpu:/\n4:memory:/job\n0::/\n", "sys/fs/cgroup/memory/job/memory.oom_control"},
		{"0::/\n", machineCounter},
	} {
		files := trial{T: t, dir: t.TempDir()}
		files.write("proc/self/cgroup", c.cgroups)
		files.write(machineCounter, "oom_kill 9\n")
		files.write(c.counter, "oom_kill_disable 0\noom_kill 2\n")
		w := newOOMWatch(files.dir)
		if w.counter != c.counter || w.kills != 2 {
			t.Errorf("in %q, it found %d kills in %s", c.cgroups, w.kills, w.counter)
		}
		w.widenIfMoved(tree{{pid: os.Getpid()}})
		if own := string(must(os.ReadFile("/proc/self/cgroup"))); own != c.cgroups && w.counter != machineCounter {
			t.Errorf("with a process outside %q, it still follows %s", c.cgroups, w.counter)
		}
	}
}
