// Package clitest runs motley serve as a real process on loopback, for tests.
package clitest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/app"
	"github.com/motley-scheduler/motley/internal/cli"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// StandIn makes the test binary act as motley, and exit, if it was given one of motley's commands. Call it first in TestMain.
func StandIn() {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		os.Exit(cli.Main(os.Args[1:]))
	}
}

// Server is motley serve, over the lives of several processes. Its client is the admin's.
type Server struct {
	api.Client
	// Dir has its log and the test's own files. State is its state folder, as seen from outside any Wrapper.
	Dir, State string
	Args, Env  []string
	Wrapper    []string // a command that runs the server
	Process    *exec.Cmd

	tb testing.TB
}

// NewServer starts nothing. When the test is over, it ends the server and its jobs, and shows the log of a failure.
func NewServer(tb testing.TB, args ...string) *Server {
	s := &Server{tb: tb, Dir: tb.TempDir(), Args: args, Env: os.Environ()}
	s.State = filepath.Join(s.Dir, "state")
	s.Find = func() (api.Endpoint, error) { return app.FindServer(s.State) }
	s.RetryFor = time.Minute
	tb.Cleanup(func() {
		if s.Process != nil && s.Process.ProcessState == nil {
			s.endRunningJobs()
			s.Kill()
		}
		if log, _ := os.ReadFile(s.logPath()); tb.Failed() || strings.Contains(string(log), "DATA RACE") {
			tb.Errorf("the end of the server's log:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return s
}

func (s *Server) logPath() string { return filepath.Join(s.Dir, "server.log") }

func (s *Server) check(err error) {
	if err != nil {
		s.tb.Helper()
		s.tb.Fatal(err)
	}
}

// Start does not wait until the server answers, as a call does that.
func (s *Server) Start() {
	self, err := os.Executable()
	s.check(err)
	log, err := os.OpenFile(s.logPath(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	s.check(err)
	defer log.Close()
	args := slices.Concat(s.Wrapper, []string{self, "serve", "--state", filepath.Join(s.Dir, "state"), "--listen", "127.0.0.1:0"}, s.Args)
	s.Process = exec.Command(args[0], args[1:]...)
	s.Process.Env = s.Env
	s.Process.Stderr = log
	s.check(s.Process.Start())
}

// Stop asks the server to end, and waits until it has.
func (s *Server) Stop() {
	s.check(s.Process.Process.Signal(syscall.SIGTERM))
	s.check(s.Process.Wait())
}

// Kill ends the server as a crash would.
func (s *Server) Kill() {
	s.check(s.Process.Process.Kill())
	_ = s.Process.Wait() // it was killed
}

// endRunningJobs leaves no worker behind, however the test went. Draining keeps queued jobs from taking their place.
func (s *Server) endRunningJobs() {
	s.RetryFor = 5 * time.Second
	nodes, _ := Call[api.Nodes](&s.Client, "GET /nodes", nil)
	var ending []int64
	for _, node := range nodes.Nodes {
		drained, _ := Call[api.Node](&s.Client, "POST /nodes/"+node.Name+"/drain", nil)
		for _, h := range append(node.Holders, drained.Holders...) {
			if _, err := Call[api.Job](&s.Client, fmt.Sprintf("POST /jobs/%d/cancel", h.Job), nil); err == nil {
				ending = append(ending, h.Job)
			}
		}
	}
	for _, id := range ending {
		s.Await(id)
	}
}

// Job returns a job as it is now.
func (s *Server) Job(id int64) api.Job {
	j, err := Call[api.Job](&s.Client, fmt.Sprintf("GET /jobs/%d?brief=true", id), nil)
	s.check(err)
	return j
}

// Await returns a job once it has ended. Its deadline only ends a hung test.
func (s *Server) Await(id int64) api.Job {
	for deadline := time.Now().Add(4 * time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if j := s.Job(id); !j.Ended.IsZero() {
			return j
		}
	}
	s.tb.Fatalf("gave up waiting until job %d ends", id)
	return api.Job{}
}

// Call makes a request such as "GET /jobs".
func Call[Reply any](client *api.Client, request string, body any) (Reply, error) {
	method, path, _ := strings.Cut(request, " ")
	return api.Call[Reply](context.Background(), client, method, path, body)
}
