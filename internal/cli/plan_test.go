package cli

import (
	"bytes"
	"encoding/json"
	"io"
	"math"
	"testing"
)

func TestARemedyIsTimedOnAllTheTokens(t *testing.T) {
	var out bytes.Buffer
	cmd := planCommand()
	cmd.SetArgs([]string{"llama-3-8b", "--cluster", "4xa100-40", "--seq-len", "131072", "--tokens", "1e10", "--json"})
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	cmd.SilenceUsage = true
	var answer plansJSON
	if cmd.Execute() == nil || json.Unmarshal(out.Bytes(), &answer) != nil {
		t.Fatalf("got %s", &out)
	}
	shorter := false
	for _, r := range answer.WouldFit {
		shorter = shorter || r.SeqLen < 131072
		if tokens := float64(r.Total) / r.Step * float64(r.SeqLen*r.GlobalBatch); math.Abs(tokens/1e10-1) > 0.01 {
			t.Errorf("%s at %d tokens is timed on %g tokens in all", r.Plan, r.SeqLen, tokens)
		}
	}
	if !shorter {
		t.Error("no remedy has shorter sequences")
	}
}
