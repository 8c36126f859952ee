package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/api"
)

// service is motley serve, over the lives of several processes. Its jobs run in dir.
type service struct {
	testing.TB
	api.Client
	dir, state string
	args, env  []string
	wrapper    []string // a command that runs the server
	process    *exec.Cmd
}

func newService(t testing.TB, args ...string) *service {
	s := &service{TB: t, dir: t.TempDir(), args: args}
	s.state, s.Patience = filepath.Join(s.dir, "state"), time.Minute
	s.Find = func() (endpoint api.Endpoint, err error) {
		if json.Unmarshal([]byte(read(s.state, api.EndpointFile)), &endpoint) != nil {
			return endpoint, api.ErrUnreachable
		}
		return endpoint, nil
	}
	t.Cleanup(func() {
		if s.process != nil && s.process.ProcessState == nil {
			s.endRunningJobs()
			s.kill()
		}
		if log := read(s.dir, "server.log"); t.Failed() || strings.Contains(log, "DATA RACE") {
			t.Errorf("the end of the server's log:\n%s", log[max(0, len(log)-6000):])
		}
	})
	return s
}

// start does not wait until the server answers.
func (s *service) start() *service {
	log := must(os.OpenFile(filepath.Join(s.dir, "server.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer log.Close()
	args := slices.Concat(s.wrapper, []string{must(os.Executable()), "serve", "--state", filepath.Join(s.dir, "state"), "--listen", "127.0.0.1:0"}, s.args)
	s.process = exec.Command(args[0], args[1:]...)
	s.process.Stderr, s.process.Env = log, append(os.Environ(), s.env...)
	return must(s, s.process.Start())
}

func (s *service) kill() {
	must(0, s.process.Process.Kill())
	_ = s.process.Wait() // it was killed
}

// endRunningJobs leaves no worker behind, however the test went.
func (s *service) endRunningJobs() {
	s.Patience = 5 * time.Second
	nodes, _ := call[api.Nodes](s, "GET /nodes", nil)
	for _, node := range nodes.Nodes {
		drained, _ := call[api.Node](s, "POST /nodes/"+node.Name+"/drain", nil)
		for _, h := range append(node.Holders, drained.Holders...) {
			if _, err := call[api.Job](s, fmt.Sprintf("POST /jobs/%d/cancel", h.Job), nil); err == nil {
				s.await(h.Job)
			}
		}
	}
}

func call[Reply any](s *service, request string, body any) (Reply, error) {
	method, path, _ := strings.Cut(request, " ")
	return api.Call[Reply](context.Background(), &s.Client, method, path, body)
}

func (s *service) submit(spec string) int64 {
	return must(call[api.Job](s, "POST /jobs", api.Submission{Spec: spec, Workdir: s.dir})).ID
}

func (s *service) job(id int64) api.Job {
	return must(call[api.Job](s, fmt.Sprintf("GET /jobs/%d?brief=true", id), nil))
}

func (s *service) await(id int64) api.Job {
	eventually(s, fmt.Sprint("job ", id, " ends"), func() bool { return !s.job(id).Ended.IsZero() })
	return s.job(id)
}
