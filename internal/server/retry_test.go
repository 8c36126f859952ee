package server

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/server/api"
)

func TestOnlyAnOwnersFailedOrCancelledJobIsRetried(t *testing.T) {
	s := newTestServer(t, "1xa100", func(c *Config) { c.MaxJobs = 2 })
	ada := s.token("ada", "user")
	broken := s.submit(ada, fake.Broken, "")
	s.run(2)
	done := s.submit(ada, fake.Plain, "steps: 1")
	s.run(2)
	running := s.submit(ada, fake.Plain, "")
	queued := s.submit(ada, fake.Plain, "")
	retry := func(token string, j api.Job) (api.Job, error) {
		return call[api.Job](s, token, fmt.Sprintf("POST /jobs/%d/retry", j.ID), nil)
	}
	for _, c := range []struct {
		token  string
		job    api.Job
		status int
		words  string
	}{
		{s.token("bob", "user"), broken, http.StatusForbidden, "belongs to ada"},
		{s.token("eve", "viewer"), broken, http.StatusForbidden, "only for"},
		{ada, done, http.StatusConflict, "has succeeded"},
		{ada, running, http.StatusConflict, "is running"},
		{ada, queued, http.StatusConflict, "is queued"},
		{ada, broken, http.StatusConflict, "limit of 2 unfinished jobs"},
		{ada, api.Job{ID: 99}, http.StatusNotFound, "no job"},
	} {
		if _, err := retry(c.token, c.job); statusOf(err) != c.status || !strings.Contains(err.Error(), c.words) {
			t.Errorf("job %d: %v, which is not %d with %q", c.job.ID, err, c.status, c.words)
		}
	}
	must(call[api.Job](s, ada, fmt.Sprintf("POST /jobs/%d/cancel", queued.ID), nil))
	if j := must(retry(ada, broken)); j.State != "queued" || j.Starts != 1 || j.ExitCode != nil || !j.Ended.IsZero() {
		t.Errorf("the retried job is %+v", j)
	}
}

func TestAJobsCodeGoesWhenTheJobDoes(t *testing.T) {
	s, sent := newTestServer(t, "1xa100"), spec(fake.Plain, "steps: 1")
	sent.Workdir, sent.Key = t.TempDir(), "once"
	script := filepath.Join(sent.Workdir, "train.py")
	must(0, os.WriteFile(script, []byte("first"), 0o600))
	first := must(call[api.Job](s, adminToken, "POST /jobs", sent))
	must(0, os.WriteFile(script, []byte("second"), 0o600))
	if again := must(call[api.Job](s, adminToken, "POST /jobs", sent)); again.ID != first.ID {
		t.Errorf("one key made the jobs %d and %d", first.ID, again.ID)
	}
	s.run(2)
	code := s.workers.Gangs()[0].Snapshot
	must(0, s.server.removeOldJobs())
	if code == "" || code.Missing() {
		t.Fatalf("a job that is still kept has lost its snapshot %q", code)
	}
	s.workers.Tick(2 * 3600)
	must(0, s.server.removeOldJobs())
	if !code.Missing() {
		t.Error("its snapshot has outlasted it")
	}
}
