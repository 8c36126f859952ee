package supervisor

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

// The test binary is a supervisor when this variable holds a setup, since Run takes over its process.
const setupVariable = "SUPERVISOR_TEST_SETUP"

type setup struct {
	Order          Order
	SignalledAlike bool
	SystemRoot     string
}

func TestMain(m *testing.M) {
	var given setup
	if json.Unmarshal([]byte(os.Getenv(setupVariable)), &given) != nil {
		must(0, flag.Set("test.parallel", "8")) // the tests mostly wait
		m.Run()
		return
	}
	if given.SystemRoot != "" {
		systemRoot = given.SystemRoot
	}
	must(Run(given.Order, Part{Environment: os.Environ(), SignalledAlike: given.SignalledAlike}))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// trial is one supervisor and its workers, which run in dir. $TRAIN starts testdata/trainer.py.
type trial struct {
	*testing.T
	setup
	dir        string
	supervisor *os.Process
	ended      chan struct{}
}

func newTrial(t *testing.T, workers int, script string) *trial {
	t.Parallel()
	python, err := exec.LookPath("python3")
	if err != nil {
		t.Skip(err)
	}
	dir := t.TempDir()
	return &trial{T: t, dir: dir, ended: make(chan struct{}), setup: setup{Order: Order{
		Version: formatVersion, Folder: Folder(dir + "/start-1"), Workdir: dir, Command: []string{"/bin/sh", "-c", script},
		Env: map[string]string{"TRAIN": python + " -S trainer.py"}, Parts: []int{workers}, Grace: 3600, Saves: true,
	}}}
}

func (t *trial) start() *trial {
	t.write("trainer.py", string(must(os.ReadFile("testdata/trainer.py"))))
	must(0, t.Order.Prepare(nil))
	cmd := exec.Command(must(os.Executable()))
	cmd.Env, cmd.Stderr = append(os.Environ(), setupVariable+"="+string(must(json.Marshal(t.setup)))), os.Stderr
	must(0, cmd.Start())
	t.supervisor = cmd.Process
	go func() {
		_ = cmd.Wait() // the exit file says how it went
		close(t.ended)
	}()
	t.Cleanup(func() {
		_ = t.Order.Folder.Stop(0) // it has ended, unless the test failed
		<-t.ended
	})
	return t
}

func (t *trial) stop() { must(0, t.Order.Folder.Stop(t.Order.Grace)) }

func (t *trial) exit() *backend.Exit {
	t.Helper()
	var outcome Outcome
	t.until("the gang ends", func() (ok bool) {
		outcome, ok = t.Order.Folder.Outcome(0)
		return ok
	})
	return must(t.Order.Folder.Observe(job.Heard{}, t.Order.Parts[0], []Outcome{outcome})).Exit
}

// until waits for a condition. The deadline only ends a hung test; it measures nothing.
func (t *trial) until(what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s; the log has %q", what, t.log())
		}
	}
}

func (t *trial) awaitUp() *trial {
	t.Helper()
	t.until("the worker is up", func() bool { return t.has("up") })
	return t
}

func (t *trial) has(name string) bool {
	_, err := os.Stat(filepath.Join(t.dir, name))
	return err == nil
}

func (t *trial) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(t.dir, name))
	return string(text)
}

func (t *trial) log() string { return t.read("start-1/worker-0.log") }

// write never leaves a file half written.
func (t *trial) write(name, text string) {
	path := filepath.Join(t.dir, name)
	must(0, os.MkdirAll(filepath.Dir(path), 0o700))
	must(0, os.WriteFile(path+".new", []byte(text), 0o700))
	must(0, os.Rename(path+".new", path))
}
