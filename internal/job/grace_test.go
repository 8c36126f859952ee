package job

import (
	"encoding/json"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/units"
)

func TestAGivenGraceHoldsForAnyJob(t *testing.T) {
	read := func(text string) *Spec {
		spec, err := ReadSpec(input.NewFile("job.yaml", text), func(dir string) string { return dir }, nil, nil)
		if err != nil {
			t.Fatal(err)
		}
		return spec
	}
	for fields, want := range map[string]units.Seconds{
		"": 10, "grace: ''": 10, "resumable: true": 300,
		"grace: 2m": 120, "grace: 5m": 300, "grace: 0": 0, "grace: 5m, resumable: false": 300,
	} {
		spec := read("{command: a, " + fields + "}")
		if got := NewRecord(spec, "", 0).Grace(); got != want {
			t.Errorf("{%s} has a grace of %v, not %v", fields, got, want)
		}
		written, _ := json.Marshal(spec.Fields("", ""))
		if got := NewRecord(read(string(written)), "", 0).Grace(); got != want {
			t.Errorf("{%s}, written as %s, has a grace of %v, not %v", fields, written, got, want)
		}
	}
}

func TestTheGraceOfASpecThatDoesNotSayIfItWasGiven(t *testing.T) {
	for stored, want := range map[string]units.Seconds{`{"grace_s": 300}`: 10, `{"grace_s": 120}`: 120} {
		var spec Spec
		if err := json.Unmarshal([]byte(stored), &spec); err != nil {
			t.Fatal(err)
		}
		if got := NewRecord(&spec, "", 0).Grace(); got != want {
			t.Errorf("%s has a grace of %v, not %v", stored, got, want)
		}
	}
}
