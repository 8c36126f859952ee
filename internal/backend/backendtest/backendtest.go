// Package backendtest is the suite that every real backend passes. Its workers are shell scripts.
package backendtest

import (
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
)

// Target is the backend under test. Its first two nodes have at least two free GPUs each, and their workers see this machine's files.
type Target struct {
	// Open returns a backend as a new process would. The one before it is no longer called.
	Open func(*testing.T) backend.Backend
	// Prepare, if set, makes whatever must exist before a launch, and may add to it.
	Prepare func(*testing.T, *backend.Launch)
	// Linked is set if reports and orders go to the server, and never through the backend.
	Linked bool
	// OneMachine is set if its nodes are parts of one machine, whose workers are all local to each other.
	OneMachine bool
}

// Run runs the cases one after another, since they share its GPUs.
func Run(t *testing.T, target Target) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) { c.run(&trial{T: t, target: target, Backend: target.Open(t), dir: openDir(t)}) })
	}
}

// openDir lets workers that run as another user in.
func openDir(t *testing.T) string {
	dir := t.TempDir()
	for _, path := range []string{filepath.Dir(dir), dir} {
		if err := os.Chmod(path, 0o777); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// trial is one case under way. Its workers run in dir.
type trial struct {
	*testing.T
	backend.Backend
	target Target
	dir    string
}

// subject is a launch under test, and all that has been heard from it.
type subject struct {
	backend.Launch
	heard   job.Heard
	reports []job.Report
}

var lastJob atomic.Int64

// newJob describes a new job that runs a script on so many GPUs of each node.
func (t *trial) newJob(script string, gpus ...int) *subject {
	id := 9000 + lastJob.Add(1)
	g := &subject{Launch: backend.Launch{
		GangID: backend.GangID{Job: id, Name: fmt.Sprint("case-", id), Generation: 1}, Submitted: backend.Now(), Grace: 60,
	}}
	g.Spec = &job.Spec{Name: g.Name, Command: []string{"/bin/sh", "-c", script}, Dir: t.dir, Grace: 60}
	t.place(g, gpus...)
	return g
}

func (t *trial) place(g *subject, gpus ...int) {
	c := t.Inventory().Cluster
	g.Shares, g.Entry = nil, plan.Entry{}
	for node, count := range gpus {
		if count > 0 {
			g.Shares = append(g.Shares, sched.Share{Node: node, GPUs: count})
			g.Entry.Shape.GPU = c.Types[c.Nodes[node].Type].Name
			g.Entry.Shape.GPUs += count
		}
	}
	g.Spec.MinGPUs, g.Spec.MaxGPUs = g.Entry.Shape.GPUs, g.Entry.Shape.GPUs
}

// next describes a gang's next generation.
func (t *trial) next(g *subject, gpus ...int) *subject {
	next := &subject{Launch: g.Launch}
	next.Generation++
	t.place(next, gpus...)
	return next
}

// start asks first, as the loop does.
func (t *trial) start(g *subject) *subject {
	t.Helper()
	if t.target.Prepare != nil {
		t.target.Prepare(t.T, &g.Launch)
	}
	if !t.observe(g).Absent {
		t.Fatalf("%v is there before it was started", g.GangID)
	}
	t.must(t.Start(g.Launch))
	t.Cleanup(func() { _ = t.Stop(g.GangID, 0) }) // it has ended, unless the case failed
	return g
}

func (t *trial) restart() { t.Backend = t.target.Open(t.T) }

func (t *trial) observe(g *subject) backend.Observation {
	t.Helper()
	seen, err := t.Observe(g.GangID, g.heard)
	t.must(err)
	g.heard.Cursor = max(g.heard.Cursor, seen.Cursor)
	g.reports = append(g.reports, seen.Reports...)
	for _, report := range seen.Reports {
		g.heard.NoteCrash(report, g.Entry.Shape.GPUs)
	}
	return seen
}

func (t *trial) exit(g *subject) (exit *backend.Exit) {
	t.Helper()
	t.until("the gang ends", func() bool {
		seen := t.observe(g)
		exit = seen.Exit
		if seen.Absent {
			t.Fatalf("%v has vanished: %s", g.GangID, seen.Refusal)
		}
		return exit != nil
	})
	return exit
}

func (t *trial) succeeds(g *subject) {
	t.Helper()
	if exit := t.exit(g); exit.Failure != "" || exit.Interrupted {
		t.Fatalf("%v ended with %+v", g.GangID, exit)
	}
}

// reaches waits until a running gang's workers have made some files.
func (t *trial) reaches(g *subject, files ...string) {
	t.Helper()
	for _, name := range files {
		t.until(name+" is made", func() bool {
			if seen := t.observe(g); seen.Exit != nil || seen.Absent {
				t.Fatalf("%v is gone before it made %s: %+v, %+v", g.GangID, name, seen, seen.Exit)
			}
			return t.has(name)
		})
	}
}

// until waits for a condition. The deadline only ends a hung test; it measures nothing.
func (t *trial) until(what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(3 * time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (t *trial) must(err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (t *trial) has(name string) bool {
	_, err := os.Stat(filepath.Join(t.dir, name))
	return err == nil
}

func (t *trial) touch(name string) { t.must(os.WriteFile(filepath.Join(t.dir, name), nil, 0o644)) }

func (t *trial) requireFile(name, want string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(t.dir, name)); string(got) != want {
		t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func (t *trial) log(g *subject, rank int, offset int64) string {
	t.Helper()
	text, _, err := t.Log(t.Context(), g.GangID, rank, offset, 1<<16)
	t.must(err)
	return string(text)
}
