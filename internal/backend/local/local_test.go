package local_test

import (
	"os"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/backendtest"
	"github.com/motley-scheduler/motley/internal/backend/local"
	"github.com/motley-scheduler/motley/internal/cluster"
)

const asSupervisor = "supervise"

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == asSupervisor {
		if err := local.Supervise(os.Stdin); err != nil {
			panic(err)
		}
		return
	}
	m.Run()
}

func TestSharedSuite(t *testing.T) {
	c, _ := cluster.ReadInline("2xcpu,2xcpu")
	machine, err := local.Described(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	root := t.TempDir()
	self, _ := os.Executable()
	backendtest.Run(t, backendtest.Target{OneMachine: true, Open: func(*testing.T) backend.Backend {
		return local.New(root, machine, []string{self, asSupervisor}, local.Service{Outlive: true})
	}})
}
