package e2e

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/motley-scheduler/motley/internal/reference"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// finetuned is how examples/finetune ends when it is disturbed, beside an unbroken run in one process.
type finetuned struct {
	largestDifference, heldOut, unbrokenHeldOut float64
}

// finetune runs the example under a server, which grows it, shrinks it, and restarts it after a kill.
func finetune(tb testing.TB, model string, steps int) finetuned {
	s := newService(tb, "--cluster", "2xcpu").start()
	command := []string{reference.Python(tb), script("finetune.py"), filepath.Join(checkout, "examples/finetune/train.py"), "--model", model, "--out", "."}

	unbroken := exec.CommandContext(tb.Context(), command[0], command[1:]...)
	unbroken.Dir = tb.TempDir()
	unbroken.Env = append(os.Environ(), "OMP_NUM_THREADS=1", fmt.Sprintf(`MOTLEY_PLAN={"version": 1, "steps": %d}`, steps))
	touch(unbroken.Dir, "hurry")
	var log strings.Builder
	unbroken.Stdout, unbroken.Stderr = &log, &log
	must(0, unbroken.Start())

	const visitor = "name: %s\ncommand: until [ -e release-%[1]s ]; do sleep 0.1; done\npriority: high"
	first := s.submit(fmt.Sprintf(visitor, "first"))
	id := s.submit(fmt.Sprintf("command: ['%s']\ngpus: 1-2\nsteps: %d\nenv: {OMP_NUM_THREADS: '1'}", strings.Join(command, "', '"), steps))
	trains := func(start, workers int) {
		from := -1
		eventually(tb, fmt.Sprintf("start %d trains on %d", start, workers), func() bool {
			j := s.Job(id)
			if !j.Ended.IsZero() || j.Starts > start {
				tb.Fatalf("it is %s in start %d: %s", j.State, j.Starts, j.Why)
			}
			if j.Starts < start || j.Phase != "running" || j.Holds[0].GPUs != workers {
				return false
			}
			if from < 0 {
				from = j.Step
			}
			return j.Step > from+1
		})
	}
	trains(1, 1)
	// A short job would not repay a restart, so the policy grows it only if it has stopped anyway.
	must(call[api.Job](s, fmt.Sprintf("POST /jobs/%d/hold", id), nil))
	touch(s.Dir, "release-first")
	s.Await(first)
	eventually(tb, "it has stopped", func() bool { return s.Job(id).Phase == "held" })
	must(call[api.Job](s, fmt.Sprintf("POST /jobs/%d/release", id), nil))
	trains(2, 2)
	s.submit(fmt.Sprintf(visitor, "second"))
	trains(3, 1)
	signalWorker(s.Dir, 3, 0, syscall.SIGKILL)
	touch(s.Dir, "hurry")
	eventually(tb, "it starts again", func() bool { return s.Job(id).Starts == 4 })
	if err := unbroken.Wait(); err != nil {
		tb.Fatalf("the unbroken run failed: %v\n%s", err, &log)
	}
	if j := s.Await(id); j.State != "succeeded" {
		tb.Fatalf("it %s: %s", j.State, j.Why)
	}

	parse := func(text string) float64 { return must(strconv.ParseFloat(strings.TrimSpace(text), 64)) }
	difference := must(exec.Command(command[0], script("compare.py"), filepath.Join(s.Dir, "weights.pt"), filepath.Join(unbroken.Dir, "weights.pt")).Output())
	return finetuned{parse(string(difference)), parse(read(s.Dir, "held-out-loss.txt")), parse(read(unbroken.Dir, "held-out-loss.txt"))}
}

func TestFinetuningThatIsGrownShrunkAndKilledEndsAsAnUnbrokenRun(t *testing.T) {
	t.Parallel()
	got := finetune(t, "tiny", 400)
	if !(got.largestDifference < 1e-5 && math.Abs(got.heldOut-got.unbrokenHeldOut) < 1e-5) {
		t.Errorf("got %+v", got)
	}
}

// It downloads the model.
func BenchmarkFinetune(b *testing.B) {
	got := finetune(b, "HuggingFaceTB/SmolLM2-135M", 24)
	b.ReportMetric(got.largestDifference*1e6, "weight-difference-1e-6")
	b.Logf("held-out loss: %.7f, and %.7f unbroken", got.heldOut, got.unbrokenHeldOut)
}
