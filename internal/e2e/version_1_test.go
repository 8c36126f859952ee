package e2e

import (
	"os"
	"testing"

	"github.com/motley-scheduler/motley/internal/server/api"
)

// Commit c729e00 wrote the database. Its job flaky fails only in its first start.
func TestAVersion1DatabaseOpensAndItsFailedJobCanBeRetried(t *testing.T) {
	t.Parallel()
	s := newService(t, "--cluster", "2xcpu")
	must(0, os.Mkdir(s.State, 0o700))
	write(s.State, "motley.db", read("testdata", "version-1.db"))
	s.start()
	for id, phase := range map[int64]string{1: "succeeded", 2: "failed", 3: "held"} {
		if got := s.Job(id).Phase; got != phase {
			t.Errorf("job %d is %s, not %s", id, got, phase)
		}
	}
	must(call[api.Job](s, "POST /jobs/2/retry", nil))
	if j := s.Await(2); j.State != "succeeded" || j.Starts != 2 {
		t.Errorf("got %+v", j)
	}
}
