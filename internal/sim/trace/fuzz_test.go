package trace

import (
	"math"
	"strings"
	"testing"
)

func FuzzSacct(f *testing.F)   { fuzzFormats(f, "sacct") }
func FuzzPhilly(f *testing.F)  { fuzzFormats(f, "philly") }
func FuzzAlibaba(f *testing.F) { fuzzFormats(f, "alibaba") }
func FuzzGavel(f *testing.F)   { fuzzFormats(f, "gavel") }
func FuzzTable(f *testing.F)   { fuzzFormats(f, "csv", "helios", "acme") }

// fuzzFormats starts from the samples of some formats. A text is refused by name, or accounts for each of its rows and can be replayed.
func fuzzFormats(f *testing.F, formats ...string) {
	for _, s := range samples {
		for _, format := range formats {
			if strings.HasPrefix(s.want, format) {
				f.Add(s.text)
			}
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		trace, err := read(text)
		if err != nil {
			if !strings.HasPrefix(err.Error(), "t:") {
				t.Fatalf("the refusal names no file: %v", err)
			}
			return
		}
		checkSound(t, trace)
	})
}

func checkSound(t *testing.T, trace *Trace) {
	rows := len(trace.Jobs)
	for _, tally := range trace.Skipped {
		rows += tally.Rows
	}
	if sound := trace.GPUHours >= 0 && !math.IsInf(trace.GPUHours, 0); rows != trace.Rows || !sound {
		t.Fatalf("%d rows are accounted for in %+v", rows, trace)
	}
	for _, j := range trace.Jobs {
		if sound := j.Submit >= 0 && j.Run > 0 && j.GPUs > 0 && j.Nodes >= 0 && (j.Wait >= 0 || j.Wait == unknownWait); !sound {
			t.Fatalf("got %+v", j)
		}
	}
	if c, _, err := trace.Cluster(nil); err == nil && len(trace.Jobs) > 0 && c.GPUs() < 1000 {
		if replay, err := trace.Replay(Target{Cluster: c}, DefaultAssumptions); err != nil || len(replay.TooLarge) > 0 {
			t.Fatalf("the jobs do not fit the cluster that was made for them: %v", err)
		}
	}
}
