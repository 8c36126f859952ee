package e2e

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/server/api"
)

// MOTLEY_KILLS sets how many.
func TestKillsOfTheServerLoseNoJobAndRepeatNone(t *testing.T) {
	killRepeatedly(t, number(cmp.Or(os.Getenv("MOTLEY_KILLS"), "8")))
}

func BenchmarkTwoHundredKillsOfTheServer(b *testing.B) {
	for b.Loop() {
		b.ReportMetric(float64(killRepeatedly(b, 200)), "jobs")
	}
}

// Each worker locks a file for its GPU, so that a GPU held twice shows as the status 99.
const lockingJob = `name: j%d
gpus: %d
command: |
  echo $RANK >> starts-$MOTLEY_JOB
  flock -n -E 99 gpu-$(echo $CUDA_VISIBLE_DEVICES | cut -d, -f$((RANK + 1))) sleep %.2f || echo $? >> faults-$MOTLEY_JOB
  exit %d`

// killRepeatedly submits and cancels jobs while the server is killed at seeded moments, and returns how many jobs there were.
func killRepeatedly(t testing.TB, kills int) int {
	if _, err := exec.LookPath("flock"); err != nil {
		t.Skip("this needs flock")
	}
	s, random := newService(t), rand.New(rand.NewPCG(1, 2))
	must(0, os.Chmod(write(s.Dir, "nvidia-smi", "#!/bin/sh\nfor i in 0 1 2 3; do echo $i, GPU-$i, NVIDIA T4, 15360, Disabled; done"), 0o700))
	s.Env = append(s.Env, "PATH="+s.Dir+string(filepath.ListSeparator)+os.Getenv("PATH"), "CUDA_VISIBLE_DEVICES=0,1,2,3")
	var ids []int64 // of the jobs that were accepted
	cancelled := map[int64]bool{}
	submission := func(n int) api.Submission {
		return api.Submission{Spec: fmt.Sprintf(lockingJob, n, 1+n%3, float64(n%7)*0.03, n%2*n%50), Workdir: s.Dir, Key: fmt.Sprint(n)}
	}
	began := time.Now()
	must(call[api.Status](s.start(), "GET /status", nil))
	startUp := time.Since(began)
	for kill := range kills {
		// Most kills fall among submissions and starts, and some while the server adopts.
		life := time.Duration(random.Float64() * float64(startUp))
		if kill%4 != 3 {
			must(call[api.Status](s, "GET /status", nil))
			life = time.Duration(random.Float64() * random.Float64() * float64(300*time.Millisecond))
		}
		ctx, stop := context.WithCancel(context.Background())
		process, cancels := s.Process.Process, random.IntN(3) == 0
		time.AfterFunc(life, func() {
			_ = process.Kill() // it is running
			stop()
		})
		for range 3 { // one whose answer is lost is sent again to the next server
			if j, err := api.Call[api.Job](ctx, &s.Client, "POST", "/jobs", submission(len(ids))); err == nil {
				ids = append(ids, j.ID)
			}
		}
		if cancels && len(ids) > 0 {
			id := ids[len(ids)-1]
			j, err := api.Call[api.Job](ctx, &s.Client, "POST", fmt.Sprintf("/jobs/%d/cancel", id), nil)
			cancelled[id] = cancelled[id] || err == nil && (j.State == "cancelled" || j.State == "running" && strings.Contains(j.Why, "cancelled"))
		}
		<-ctx.Done()
		_ = s.Process.Wait() // it was killed
		s.start()
	}
	ids = append(ids, must(call[api.Job](s, "POST /jobs", submission(len(ids)))).ID)

	for n, id := range ids {
		j, starts, faults := s.Await(id), read(s.Dir, fmt.Sprint("starts-j", n)), read(s.Dir, fmt.Sprint("faults-j", n))
		_, asked := cancelled[id]
		switch first := strings.Count(starts, "0"); {
		case id != int64(n+1) || j.Name != fmt.Sprint("j", n):
			t.Errorf("submission %d became job %d, named %s", n, id, j.Name)
		case first > 1 || j.Starts > 1 || strings.Contains(faults, "99"):
			t.Errorf("job %d started twice or shared a GPU: starts %q, faults %q", id, starts, faults)
		case j.State == "cancelled" && asked:
		case cancelled[id] || starts == "" || j.ExitCode == nil || *j.ExitCode != n%2*n%50:
			t.Errorf("job %d has the wrong end: %+v", id, j)
		}
	}
	return len(ids)
}
