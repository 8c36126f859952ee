package supervisor

import (
	"os"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

func TestAnyWorkersOutputCounts(t *testing.T) {
	f, latest := Folder(t.TempDir()), time.Unix(3000, 0)
	for rank, wrote := range []time.Time{time.Unix(1000, 0), latest, time.Unix(2000, 0)} {
		if err := os.WriteFile(f.logPath(rank), nil, 0o600); err != nil {
			t.Fatal(err)
		}
		if err := os.Chtimes(f.logPath(rank), wrote, wrote); err != nil {
			t.Fatal(err)
		}
	}
	if seen, err := f.Observe(job.Heard{}, 3, nil); err != nil || seen.Wrote != backend.Unix(latest) {
		t.Errorf("it last wrote at %v (%v)", seen.Wrote, err)
	}
}
