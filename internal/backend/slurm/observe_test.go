package slurm

import (
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/capacity"
)

// interruptedGang has saved and exited in an allocation that is still running, and whose folder nothing watches.
type interruptedGang struct {
	*testing.T
	*Backend
	id backend.GangID
	in *allocation
}

func newInterruptedGang(t *testing.T) interruptedGang {
	g := interruptedGang{T: t, id: backend.GangID{Job: 1, Name: "saver", Generation: 1}}
	g.in = &allocation{folder: folder(t.TempDir()), state: "RUNNING", record: record{Request: capacity.Request{ID: "held"}}}
	g.Backend = &Backend{Workspace: supervisor.Workspace{Root: t.TempDir()}, allocations: []*allocation{g.in}, gangs: map[backend.GangID]*claim{}}
	f := g.Folder(g.id)
	g.must(os.MkdirAll(string(f), 0o700))
	g.must(g.in.folder.mark(ticketsName))
	g.must(supervisor.WriteJSON(f.Path(claimName), claim{header: header{formatVersion}, Tickets: []ticket{{Allocation: "held", Slots: []int{0}}}}))
	g.must(supervisor.WriteJSON(f.Path("exit-0.json"), supervisor.Outcome{Version: 1, Interrupted: true}))
	return g
}

func (g interruptedGang) must(err error) {
	if err != nil {
		g.Fatal(err)
	}
}

// exitAfterPoll is what the loop is told once a later squeue has shown no change.
func (g interruptedGang) exitAfterPoll(later time.Duration) *backend.Exit {
	time.Sleep(later)
	g.polled = time.Now()
	seen, err := g.Observe(g.id, job.Heard{})
	g.must(err)
	return seen.Exit
}

func TestAnExitSeenBeforeTheWatcherSeesTheTimeLimitIsAnEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newInterruptedGang(t)
		g.must(g.in.folder.mark(nearLimit))
		exit := g.exitAfterPoll(0)
		if exit == nil {
			exit = g.exitAfterPoll(time.Minute)
		}
		if exit == nil || exit.Evicted != job.TimeLimit {
			t.Errorf("it ended with %+v", exit)
		}
	})
}

func TestAnExitSeenBeforeTheAgentTellsOfSlurmsSignalIsAnEviction(t *testing.T) {
	for state, want := range map[string]sched.Cause{preempted: job.Preempted, cancelled: job.Revoked, timedOut: job.TimeLimit} {
		synctest.Test(t, func(t *testing.T) {
			g := newInterruptedGang(t)
			for _, later := range []time.Duration{0, time.Second} {
				if exit := g.exitAfterPoll(later); exit != nil {
					t.Fatalf("before the marker of %s, it ended with %+v", state, exit)
				}
			}
			g.must(g.in.folder.mark(signalled))
			if exit := g.exitAfterPoll(time.Minute); exit != nil {
				t.Fatalf("before Slurm said %s, it ended with %+v", state, exit)
			}
			g.in.end(state)
			if exit := g.exitAfterPoll(0); exit == nil || exit.Evicted != want {
				t.Errorf("after %s, it ended with %+v", state, exit)
			}
		})
	}
}

func TestASignalThatSlurmDidNotSendIsNoEviction(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newInterruptedGang(t)
		g.exitAfterPoll(0)
		if exit := g.exitAfterPoll(time.Minute); exit == nil || !exit.Interrupted || exit.Evicted != "" {
			t.Errorf("it ended with %+v", exit)
		}
	})
}
