package slurm_test

import (
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/backendtest"
	"github.com/motley-scheduler/motley/internal/backend/slurm"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched/capacity"
)

// The suite starts gangs on GPUs that are already held, as the loop does. Here they are one heterogeneous job.
func TestTheSharedSuite(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a100:2", "t4:2")
	must(0, os.Setenv("SLURM_CONF", c.conf())) // the other tests give their own to each command
	state := openDir(t, "state %j 'x' $y")
	var b *slurm.Backend
	open := func(*testing.T) backend.Backend {
		if b != nil {
			b.Close()
		}
		b = must(slurm.Open(t.Context(), slurm.Config{
			Settings: slurm.Settings{Budget: 4, TimeLimit: time.Hour, Catalog: cluster.Builtin()},
			Jobs:     state + "/jobs", Allocations: state + "/slurm",
			Self: []string{must(os.Executable()), "supervise", "slurm"}, Logger: slog.New(slog.DiscardHandler),
		}))
		return must(b, b.Borrow(capacity.Wants{})) // or an idle allocation would take its server for dead
	}
	open(t)
	defer func() { b.Close() }()
	must(0, b.Borrow(capacity.Wants{Ask: []capacity.Request{{Name: "suite", Grace: 60, Shares: []capacity.Asked{{Node: "n1", GPUs: 2}, {Node: "n2", GPUs: 2}}}}}))
	eventually(t, "the GPUs are held", func() bool {
		stock := must(b.Stock(), b.Borrow(capacity.Wants{}))
		if len(stock.Requests) > 0 && stock.Requests[0].Refused {
			t.Fatal(stock.Requests[0].Status)
		}
		return len(stock.Held()) == 2
	})
	backendtest.Run(t, backendtest.Target{Open: open})

	must(0, b.Borrow(capacity.Wants{Return: []string{b.Stock().Loans[0].ID}}))
	eventually(t, "the GPUs are back", func() bool { return len(c.queue("root", "%i")) == 0 && b.Stock().Spent == 0 })
}
