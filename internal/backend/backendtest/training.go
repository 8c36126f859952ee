package backendtest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/reference"
)

// Training is a real PyTorch script, which takes the path to write its weights to. In its folder, it makes
// trained-GENERATION after each step, and is slow until a file named hurry exists.
type Training struct {
	Python, Script string
	t              *testing.T
}

// TrainingOptions is for the script's variable OPTIONS. It has enough steps not to finish before it is hurried, however slowly the rest goes.
const TrainingOptions = `{"steps": 300}`

// NewTraining skips the test where there is no PyTorch.
func NewTraining(t *testing.T, checkout string) Training {
	t.Helper()
	script, err := filepath.Abs(filepath.Join(checkout, "internal/e2e/testdata/train.py"))
	if err != nil {
		t.Fatal(err)
	}
	return Training{reference.Python(t), script, t}
}

// RequireUninterrupted trains in one process, and compares the weights.
func (r Training) RequireUninterrupted(weights string) {
	r.t.Helper()
	dir := r.t.TempDir()
	python := func(args ...string) string {
		cmd := exec.Command(r.Python, args...)
		cmd.Dir = dir
		cmd.Env = append(os.Environ(), "OMP_NUM_THREADS=1", "OPTIONS="+TrainingOptions)
		cmd.Stderr = r.t.Output()
		out, err := cmd.Output()
		if err != nil {
			r.t.Fatalf("%s: %v", args[0], err)
		}
		return strings.TrimSpace(string(out))
	}
	if err := os.WriteFile(filepath.Join(dir, "hurry"), nil, 0o600); err != nil {
		r.t.Fatal(err)
	}
	python(r.Script, "weights.pt")
	out := python(filepath.Join(filepath.Dir(r.Script), "compare.py"), weights, "weights.pt")
	if difference, err := strconv.ParseFloat(out, 64); err != nil || !(difference <= 1e-5) {
		r.t.Fatalf("the weights differ from an uninterrupted run's by %s", out)
	}
	r.t.Logf("the weights differ by %s", out)
}
