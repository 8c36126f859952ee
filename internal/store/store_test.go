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
	record := &job.Record{Spec: &job.Spec{Name: "it's", Command: []string{"a", `"; DROP TABLE jobs`}}, State: job.Running}
	for _, cause := range []sched.Cause{sched.Fastest, sched.Yielded} {
		record.History = append(record.History, job.Generation{Shape: shape, Reason: sched.Reason{Cause: cause, After: 2}})
		record.Live, record.TooBig = []int{len(record.History)}, append(record.TooBig, shape)
		record.Learn(len(record.History), job.Report{Event: job.Hello, Abilities: &plan.Abilities{Features: []plan.Feature{plan.TP}}})
		record.Learn(len(record.History), job.Report{Event: job.Ready, Step: 3, Steps: 9})
		record.Learn(len(record.History), job.Report{Event: job.Stepped, Step: 5, StepTime: 0.5, Loss: new(1.25)})
		if err := s.Save(record); err != nil {
			t.Fatal(err)
		}
	}
	s.Close()

	s = open(t, dir)
	if running, err := s.Running(); err != nil || !reflect.DeepEqual(running, []*job.Record{record}) {
		t.Errorf("got %+v, %v", running, err)
	}
	newer := &job.Record{Spec: record.Spec, State: job.Queued}
	if err := s.Save(newer); err != nil {
		t.Fatal(err)
	}
	if got, err := s.Latest("it's"); err != nil || !reflect.DeepEqual(got, newer) || got.ID == record.ID {
		t.Errorf("got %+v, %v", got, err)
	}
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
