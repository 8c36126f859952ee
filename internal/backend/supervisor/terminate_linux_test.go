package supervisor

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const (
	// capturing reads its command's output through a pipe, as conda run does.
	capturing = `python3 -S -c 'import subprocess, sys; subprocess.run(sys.argv[1:], capture_output=True); open("next", "w")' `
	// waiting catches SIGTERM, and does not pass it on.
	waiting = `python3 -S -c 'import signal, subprocess, sys; signal.signal(15, lambda *_: 0); subprocess.run(sys.argv[1:])' `
)

func TestAStopReachesTheTrainerOnceAndLeavesItWhatItNeeds(t *testing.T) {
	for name, script := range map[string]string{
		"alone":                     `exec $TRAIN`,
		"with data loaders":         `timeout 600 $TRAIN fork spawn`,
		"before another command":    `$TRAIN; touch next`,
		"in a loop":                 `for seed in 1 2; do $TRAIN; touch next; done`,
		"through a pipe":            `$TRAIN 2>&1 | tee copy`,
		"through buffering filters": `$TRAIN | grep s | sort -r | while read line; do echo $line; done | tee copy`,
		"a pipe under timeout":      `timeout 600 sh -c '$TRAIN | tee copy; touch next'; touch next`,
		"a substituted process":     `bash -c '$TRAIN > >(tee copy); touch next'`,
		"a redirected shell":        `bash -c 'exec > >(tee copy) 2>&1; $TRAIN; touch next'`,
		"a substituted command":     `result=$($TRAIN); touch next`,
		"fed by a pipe":             `yes | $TRAIN`,
		"in its own session":        `setsid $TRAIN; touch next`,
		"in the background":         `nohup nice $TRAIN & wait; touch next`,
		"a parent that captures":    capturing + `sh -c '$TRAIN'`,
		"a parent that waits":       waiting + `sh -c '$TRAIN; touch next'`,
		"a shell with an exit trap": `bash -c 'trap "echo gone" EXIT; $TRAIN; touch next'`,
	} {
		t.Run(name, func(test *testing.T) {
			t := newTrial(test, 1, script).start().awaitUp()
			t.stop()
			if exit := t.exit(); !exit.Interrupted || exit.Cause != "" {
				t.Errorf("it ended with %+v", exit)
			}
			if saved := t.read("saved"); saved != "signals: 1, helpers alive: True" || t.has("next") {
				t.Errorf("it saved %q, and the next command ran: %t", saved, t.has("next"))
			}
			if !strings.Contains(t.log(), "saving") || strings.Contains(script, "copy") && !strings.Contains(t.read("copy"), "saving") {
				t.Errorf("its log has %q, and the copy %q", t.log(), t.read("copy"))
			}
		})
	}
}

func TestSetsidAsTheCommandIsNotTakenToHaveFinished(test *testing.T) {
	t := newTrial(test, 1, "")
	t.Order.Command = []string{"setsid", "sh", "-c", "sleep 0.2; exit 3"}
	if exit := t.start().exit(); exit.Status != 3 {
		t.Errorf("it ended with %+v", exit)
	}
}

func TestAShellsOwnTrapRunsToItsEnd(test *testing.T) {
	t := newTrial(test, 1, `sh trap.sh | tee copy`)
	t.write("trap.sh", `trap 'sleep 0.5 && echo saving; exit' TERM; sh -c 'touch up; exec sleep 600'`)
	t.start().awaitUp().stop()
	t.exit()
	if t.read("copy") != "saving\n" {
		t.Errorf("the copy has %q", t.read("copy"))
	}
}

// Their grace is an hour.
func TestCommandsThatDoNotSaveEndWithoutBeingKilled(t *testing.T) {
	for _, script := range []string{
		`timeout 600 $TRAIN plain fork | tee copy`,
		`yes | $TRAIN plain`,
		`bash -c '$TRAIN plain < <(sleep 600)'`,
		`$TRAIN plain | sleep 600`,
		capturing + `$TRAIN plain`,
	} {
		t.Run("", func(test *testing.T) {
			t := newTrial(test, 1, script).start().awaitUp()
			t.stop()
			if exit := t.exit(); !exit.Interrupted || t.has("saved") || t.has("next") {
				t.Errorf("%s ended with %+v", script, exit)
			}
		})
	}
}

func TestNoShellGoesOnAfterThePackageHasStopped(t *testing.T) {
	for script, fails := range map[string]bool{
		`$TRAIN listen 2>&1`:        false,
		`$TRAIN listen; touch next`: true,
		`timeout 600 bash -c '$TRAIN listen | tee copy && touch next' ; touch next`: true,
	} {
		t.Run("", func(test *testing.T) {
			t := newTrial(test, 1, script).start().awaitUp()
			t.stop()
			exit := t.exit()
			// A command that was cut short must not look as if it had finished.
			if !exit.Interrupted || (exit.Failure != "") != fails || t.has("next") || t.read("saved") != "signals: 0, helpers alive: True" {
				t.Errorf("%s ended with %+v, saved %q, and went on: %t", script, exit, t.read("saved"), t.has("next"))
			}
		})
	}
}

// Slurm does this at a preemption or scancel, in no set order.
func TestASignalToEveryProcessLeavesTheTrainerItsOutputAndItsGrace(test *testing.T) {
	t := newTrial(test, 1, `$TRAIN | tee copy`)
	t.SignalledAlike = true
	t.start().awaitUp()
	var gang []*process
	supervisor := &process{pid: t.supervisor.Pid}
	for listed, parents := listProcesses(), []*process{supervisor}; len(parents) > 0; parents = parents[1:] {
		for _, p := range listed {
			if p.parent == parents[0].pid {
				p.describe()
				gang, parents = append(gang, p), append(parents, p)
			}
		}
	}
	tee := gang[slices.IndexFunc(gang, func(p *process) bool { return p.program() == "tee" })]
	t.until("the pipe is held", func() bool { return supervisor.reads(tee.input) })
	for _, p := range gang {
		p.signal(syscall.SIGTERM)
	}
	t.until("the shell's exit is seen first", func() bool { return syscall.Kill(gang[0].pid, 0) != nil })
	supervisor.signal(syscall.SIGTERM)
	if exit := t.exit(); !exit.Interrupted || !t.has("saved") || !strings.Contains(t.log(), "saving") {
		t.Errorf("it ended with %+v, and its log has %q", exit, t.log())
	}
}

func TestAWorkerEndedByTheSignalThatItsSupervisorGetsKeepsTheGangsGrace(t *testing.T) {
	signals := make(chan os.Signal, 1)
	signals <- syscall.SIGTERM
	s := &supervisor{Order: Order{Grace: 3600, Saves: true, Parts: []int{1}}, signals: signals, oom: newOOMWatch(t.TempDir())}
	s.noteExit(0, syscall.WaitStatus(syscall.SIGTERM))
	if grace := float64(s.deadline.Unix()) - float64(s.outcome.Ending); !s.outcome.Interrupted || grace < 3000 {
		t.Errorf("it has %.0f s, and the outcome %+v", grace, s.outcome)
	}
}

func TestAHeldPipeStillBreaksWhenItsReaderLeaves(test *testing.T) {
	t := newTrial(test, 1, fmt.Sprintf(`python3 -S -c '%s' | sleep 0.5`, "import signal\nsignal.signal(15, print)\nwhile True: print(1)"))
	t.SignalledAlike = true
	if exit := t.start().exit(); exit.Interrupted || !strings.Contains(t.log(), "BrokenPipeError") {
		t.Errorf("it ended with %+v, and its log has %.200q", exit, t.log())
	}
}
