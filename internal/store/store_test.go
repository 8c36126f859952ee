package store

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
)

func open(t *testing.T, dir string) *Store {
	s, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func TestARecordSurvivesReopening(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "odd? #name 100%")
	s, shape := open(t, dir), plan.Shape{GPU: "T4", GPUs: 2, Recipe: plan.Recipe{ZeRO: 3, TP: 2}}
	record := add(t, s, &job.Spec{Name: "it's", Command: []string{"a", `"; DROP TABLE jobs`}})
	for i, cause := range []sched.Cause{sched.Fastest, sched.Yielded} {
		place := job.Place{Shape: shape, Nodes: map[string]int{"n": 2}}
		if i > 0 {
			record.History[0].Ended = 7
		}
		record.History = append(record.History, job.Generation{Place: place, Reason: sched.Reason{Cause: cause, After: 2}})
		record.State, record.TooBig = job.Running, append(record.TooBig, shape)
		record.Live = []*job.Gang{{Generation: i + 1, Place: place, Stop: &job.StopOrder{Grace: 3}, Heard: job.Heard{Cursor: 80, Ready: true}, Duty: job.Duty{Doing: job.Merge}}}
		record.Live[0].Give(job.Order{Kind: job.Merge})
		record.Learn(i+1, job.Report{Event: job.Hello, Abilities: &plan.Abilities{Features: []plan.Feature{plan.TP}}})
		record.Learn(i+1, job.Report{Event: job.Ready, Step: 3, Steps: 9})
		record.Learn(i+1, job.Report{Event: job.Stepped, Step: 5, StepTime: 0.5, Loss: new(1.25)})
		if err := s.Save(record); err != nil {
			t.Fatal(err)
		}
	}
	s.Close()

	s = open(t, dir)
	if running, err := s.Jobs(Filter{State: job.Running}); err != nil || !reflect.DeepEqual(running, []*job.Record{record}) {
		t.Errorf("got %+v, %v", running, err)
	}
	newer := add(t, s, record.Spec)
	if got, err := s.Latest(Filter{Name: "it's"}); err != nil || got.ID != newer.ID || got.ID == record.ID {
		t.Errorf("got %+v, %v", got, err)
	}
}

func add(t *testing.T, s *Store, spec *job.Spec) (record *job.Record) {
	record = job.NewRecord(spec, "ada", 1)
	if _, err := s.Add(record, ""); err != nil {
		t.Fatal(err)
	}
	return record
}

func TestFoldersThatCannotBeUsedAreRefusedUntouched(t *testing.T) {
	busy, newer, damaged := t.TempDir(), t.TempDir(), t.TempDir()
	open(t, busy)
	s := open(t, newer)
	if _, err := s.db.Exec("INSERT INTO goose_db_version (version_id, is_applied) VALUES (999, 1)"); err != nil {
		t.Fatal(err)
	}
	s.Close()
	junk := strings.Repeat("not a database\n", 100)
	if err := os.WriteFile(filepath.Join(damaged, "motley.db"), []byte(junk), 0o600); err != nil {
		t.Fatal(err)
	}
	for dir, want := range map[string]string{busy: "another Motley", newer: "format 999", damaged: "restore it"} {
		if _, err := Open(dir); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if after, _ := os.ReadFile(filepath.Join(damaged, "motley.db")); string(after) != junk {
		t.Error("the damaged file was changed")
	}
}
