package slurm_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/motley-scheduler/motley/internal/server/api"
)

// owner is the ordinary user who runs Motley.
const owner = "nobody"

// service is motley serve on a test cluster, over the lives of several processes. Its jobs run in home.
type service struct {
	*testCluster
	client      api.Client
	home, state string
	args        []string
	server      *exec.Cmd
}

func newService(c *testCluster, args ...string) *service {
	s := &service{testCluster: c, home: openDir(c.T, "home"), args: args}
	s.state = filepath.Join(s.home, "state")
	s.client = api.Client{RetryFor: time.Minute, Find: func() (endpoint api.Endpoint, err error) {
		if json.Unmarshal([]byte(read(s.state, api.EndpointFile)), &endpoint) != nil {
			return endpoint, api.ErrUnreachable
		}
		return endpoint, nil
	}}
	must(0, os.Mkdir(s.home+"/bin", 0o755))
	must(0, os.Symlink(must(os.Executable()), s.home+"/bin/motley"))
	c.Cleanup(func() {
		if s.server != nil {
			s.killServer()
		}
		if c.Failed() {
			c.Logf("the server's log:\n%s", read(s.home, "server.log"))
			for _, log := range must(filepath.Glob(s.state + "/slurm/*/slurm.log")) {
				c.Logf("%s:\n%s", log, read(log))
			}
			_ = c.command("scancel", "--signal=KILL", "--full", "--user="+owner).Run()
		}
	})
	return s
}

// asOwner has the environment of someone who has set Slurm's variables for other work.
func (s *service) asOwner(name string, args ...string) *exec.Cmd {
	cmd, who := s.command(name, args...), must(user.Lookup(owner))
	cmd.Dir, cmd.Env = s.home, append(cmd.Env, "HOME="+s.home, "USER="+owner, "LOGNAME="+owner, "MOTLEY_STATE="+s.state, "PATH="+s.home+"/bin:"+os.Getenv("PATH"),
		"SBATCH_GRES=gpu:9", "SBATCH_WAIT=1", "SQUEUE_STATES=S", "SQUEUE_PARTITION=urgent", "SLURM_TIME_FORMAT=relative", "SLURM_NTASKS=7")
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(must(strconv.Atoi(who.Uid))), Gid: uint32(must(strconv.Atoi(who.Gid)))}}
	return cmd
}

func (s *service) startServer() *service {
	log := must(os.OpenFile(filepath.Join(s.home, "server.log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644))
	defer log.Close()
	s.server = s.asOwner(must(os.Executable()), append([]string{"serve", "--listen", "127.0.0.1:0"}, s.args...)...)
	s.server.Stderr = log
	must(0, s.server.Start())
	call[api.Status](s, "GET /status", nil)
	return s
}

func (s *service) killServer() {
	_, _ = s.server.Process.Kill(), s.server.Wait() // it was killed
}

// motley runs a command that must succeed.
func (s *service) motley(args ...string) string {
	s.Helper()
	out, err := s.asOwner(must(os.Executable()), args...).CombinedOutput()
	if err != nil {
		s.Fatalf("motley %s: %v\n%s", args, err, out)
	}
	return string(out)
}

// refuses runs a command that must fail with these words.
func (s *service) refuses(words string, args ...string) {
	s.Helper()
	if out, err := s.asOwner(must(os.Executable()), args...).CombinedOutput(); err == nil || !strings.Contains(string(out), words) {
		s.Errorf("motley %s said %q, and was to fail with %q", args, out, words)
	}
}

func call[Reply any](s *service, request string, body any) Reply {
	s.Helper()
	method, path, _ := strings.Cut(request, " ")
	reply, err := api.Call[Reply](context.Background(), &s.client, method, path, body)
	if err != nil {
		s.Fatalf("%s: %v", request, err)
	}
	return reply
}

func (s *service) write(name, text string) {
	must(0, os.WriteFile(filepath.Join(s.home, name), []byte(text), 0o755))
}

func (s *service) submit(name, spec string) {
	s.Helper()
	s.write(name+".yaml", spec)
	s.motley("submit", name+".yaml")
}

func (s *service) job(name string) api.Job {
	return call[api.Job](s, "GET /jobs/"+name+"?brief=true", nil)
}

func (s *service) history(name string) []api.Generation {
	return call[api.Course](s, "GET /jobs/"+name+"/course", nil).History
}

// until waits for something of a job, which must not end otherwise.
func (s *service) until(name, what string, holds func(api.Job) bool) (j api.Job) {
	s.Helper()
	defer func() { s.Logf("%s %s %s: %s, %s", time.Now().Format(time.TimeOnly), name, what, j.Phase, j.Why) }()
	eventually(s.T, name+" "+what, func() bool {
		j = s.job(name)
		if !holds(j) && !j.Ended.IsZero() {
			s.Fatalf("%s is %s (%s) before it %s", name, j.State, j.Why, what)
		}
		return holds(j)
	})
	return j
}

// says waits until a job is in a phase, for a reason with these words.
func (s *service) says(name, phase, words string) api.Job {
	s.Helper()
	return s.until(name, fmt.Sprintf("is %s with %q", phase, words), func(j api.Job) bool { return j.Phase == phase && strings.Contains(j.Why, words) })
}

// makes waits until a job has made a file.
func (s *service) makes(name, file string) {
	s.Helper()
	s.until(name, "makes "+file, func(api.Job) bool { return !s.lacks(file) })
}

func (s *service) lacks(file string) bool {
	_, err := os.Stat(filepath.Join(s.home, file))
	return err != nil
}

func (s *service) requireOutcome(name string, start int, words string) {
	s.Helper()
	if outcome := s.history(name)[start-1].Outcome; !strings.Contains(outcome, words) {
		s.Fatalf("start %d of %s ended as %q, not with %q", start, name, outcome, words)
	}
}

func (s *service) leavesNothing() {
	s.Helper()
	eventually(s.T, "Slurm has no job of Motley's", func() bool { return len(s.queue(owner, "%i")) == 0 })
}

// shorten moves the end of all Motley's allocations so near that Slurm's next check, which comes every 30 s, sends the warning.
func (s *service) shorten() {
	for _, job := range s.queue(owner, "%A") {
		s.run("scontrol", "update", "JobId="+job, "EndTime=now+240")
	}
}
