package dashboard_test

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/api"
	"github.com/motley-scheduler/motley/internal/cli"
)

// The test binary stands in for motley when given one of its commands.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && !strings.HasPrefix(os.Args[1], "-") {
		os.Exit(cli.Main(os.Args[1:]))
	}
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(path, text string) string { return must(path, os.WriteFile(path, []byte(text), 0o644)) }

// nodes is a line of a cluster file.
type nodes struct {
	name, gpu   string
	count, gpus int
}

// service is motley serve on loopback. Its GPUs are emulated by a stand-in for nvidia-smi.
type service struct {
	t        testing.TB
	dir, url string
	process  *exec.Cmd
	admin    string
	tokens   map[string]string      // by user
	clients  map[string]*api.Client // by token
}

func newService(t testing.TB, quotas string, groups ...nodes) *service {
	s := &service{t: t, dir: t.TempDir(), tokens: map[string]string{}, clients: map[string]*api.Client{}}
	cluster, cards := "nodes:\n", []string{}
	for _, g := range groups {
		cluster += fmt.Sprintf("  - {name: %s, gpu: %s, count: %d, gpus: %d}\n", g.name, g.gpu, g.count, g.gpus)
		for range g.count * g.gpus {
			cards = append(cards, fmt.Sprintf("%d, GPU-%[1]d, %s, [N/A], Disabled", len(cards), g.gpu))
		}
	}
	write(filepath.Join(s.dir, "cluster.yaml"), cluster)
	write(filepath.Join(s.dir, "queues.csv"), "queue,gpus\n"+quotas)
	write(filepath.Join(s.dir, "cards"), strings.Join(cards, "\n"))
	s.start()
	t.Cleanup(s.close)
	return s
}

func (s *service) start() {
	s.process = exec.Command(must(os.Executable()), "serve", "--state", "state", "--cluster", "cluster.yaml", "--queues", "queues.csv",
		"--listen", cmp.Or(strings.TrimPrefix(s.url, "http://"), "127.0.0.1:0"))
	s.process.Dir, s.process.Env = s.dir, []string{"PATH=" + must(filepath.Abs("testdata")) + ":" + os.Getenv("PATH"), "GORACE=atexit_sleep_ms=0"}
	said := must(os.Create(filepath.Join(s.dir, "server.log")))
	defer said.Close()
	s.process.Stdout, s.process.Stderr = said, said
	must(0, s.process.Start())
	var endpoint api.Endpoint
	s.await("the server to start", func() bool {
		text, err := os.ReadFile(filepath.Join(s.dir, "state", api.EndpointFile))
		return err == nil && json.Unmarshal(text, &endpoint) == nil
	})
	s.url, s.admin = endpoint.URL, endpoint.Token
}

func (s *service) stop() {
	must(0, s.process.Process.Signal(syscall.SIGTERM))
	must(0, s.process.Wait())
}

// close first ends the jobs that can start, which are among the oldest, as they would outlast the server.
func (s *service) close() {
	if s.process.ProcessState != nil {
		s.start()
	}
	defer s.stop()
	s.await("the jobs to end", func() bool {
		for _, j := range call[api.Jobs](s, s.admin, "GET /jobs?limit=20", nil).Jobs {
			s.tell(fmt.Sprint(j.ID), "cancel")
		}
		return len(call[api.Jobs](s, s.admin, "GET /jobs?state=running", nil).Jobs) == 0
	})
}

func (s *service) await(what string, met func() bool) {
	for deadline := time.Now().Add(patience); !met(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.t.Fatalf("waited in vain for %s\n%s", what, must(os.ReadFile(filepath.Join(s.dir, "server.log"))))
		}
	}
}

func call[T any](s *service, token, route string, body any) T {
	if s.clients[token] == nil {
		s.clients[token] = &api.Client{Patience: patience, Find: func() (api.Endpoint, error) { return api.Endpoint{URL: s.url, Token: token}, nil }}
	}
	method, path, _ := strings.Cut(route, " ")
	reply, err := api.Call[T](context.Background(), s.clients[token], method, path, body)
	if err != nil {
		s.t.Fatalf("%s: %v", route, err)
	}
	return reply
}

func (s *service) token(user string) string {
	if s.tokens[user] == "" {
		s.tokens[user] = call[api.Token](s, s.admin, "POST /tokens", api.Grant{User: user, Role: "user"}).Secret
	}
	return s.tokens[user]
}

func (s *service) signInLink(token string) string {
	return s.url + call[api.SignIn](s, token, "POST /signins", nil).Path
}

// dashboard returns the link that motley dashboard prints.
func (s *service) dashboard() string {
	command := exec.Command(must(os.Executable()), "dashboard")
	command.Env = []string{"MOTLEY_STATE=" + filepath.Join(s.dir, "state"), "GORACE=atexit_sleep_ms=0"}
	return regexp.MustCompile(`http://\S+`).FindString(string(must(command.Output())))
}

func (s *service) submit(user, name, spec string) {
	call[api.Job](s, s.token(user), "POST /jobs", api.Submission{Spec: "name: " + name + "\n" + spec, Workdir: s.dir})
}

func (s *service) tell(job, verb string) { call[api.Job](s, s.admin, "POST /jobs/"+job+"/"+verb, nil) }
func (s *service) resume(node string)    { call[api.Node](s, s.admin, "POST /nodes/"+node+"/resume", nil) }
func (s *service) revoke(user string)    { call[api.Tokens](s, s.admin, "DELETE /tokens/"+user, nil) }
func (s *service) drain(node, note string) {
	call[api.Node](s, s.admin, "POST /nodes/"+node+"/drain", api.Drain{Note: note})
}

// training is the command of a job that reports steps.
func training(steps int, secondsAlone float64) string {
	return fmt.Sprintf("command: [sh, %q, '%d', '%g']", must(filepath.Abs("testdata/worker.sh")), steps, secondsAlone)
}

// say has such a job print something.
func (s *service) say(job, text string) {
	must(0, os.Rename(write(filepath.Join(s.dir, "draft"), text), filepath.Join(s.dir, job+".say")))
}
