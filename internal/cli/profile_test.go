package cli

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/reference"
)

func packageFolder(tb testing.TB) string {
	folder, err := filepath.Abs(filepath.Join("..", "..", "python"))
	if err != nil {
		tb.Fatal(err)
	}
	return folder
}

func TestProfileWithRealPyTorch(t *testing.T) {
	python := reference.Python(t)
	testscript.Run(t, testscript.Params{Dir: filepath.Join("testdata", "pytorch"), Setup: func(env *testscript.Env) error {
		env.Setenv("PYTHON", python)
		env.Setenv("PYTHONPATH", packageFolder(t))
		return nil
	}})
}

// It sets predictions on one CPU slot against the processor time of real steps of the demo's GPT, at four sizes.
func BenchmarkProfiledStep(b *testing.B) {
	python, path := reference.Python(b), filepath.Join(b.TempDir(), "profile.json")
	b.Setenv("PYTHONPATH", packageFolder(b))
	if out, err := exec.Command("motley", "profile", "--out", path, "--cluster", "1xcpu", "--python", python).CombinedOutput(); err != nil {
		b.Fatalf("%v\n%s", err, out)
	}
	profile, err := load.Profile(path)
	if err != nil {
		b.Fatal(err)
	}
	sizes := []struct{ layers, width, batch int }{{2, 64, 32}, {4, 96, 32}, {4, 256, 16}, {2, 512, 8}}
	args := []string{filepath.Join("testdata", "pytorch", "steps.py")}
	for _, s := range sizes {
		args = append(args, fmt.Sprintf("%d,%d,%d", s.layers, s.width, s.batch))
	}
	out, err := exec.Command(python, args...).Output()
	times := strings.Fields(string(out))
	if err != nil || len(times) != len(sizes) {
		b.Fatalf("%v\n%s", err, out)
	}
	slot, _ := cluster.Builtin().Find(cluster.CPU)
	h := cost.Hardware{Nodes: []cost.Nodes{{GPU: slot, Count: 1, GPUs: 1, Network: cluster.DefaultNetwork}}}
	for i, s := range sizes {
		shape := model.Shape{Layers: s.layers, Hidden: s.width, Heads: 4, KVHeads: 4, HeadDim: s.width / 4, FFN: 4 * s.width, Vocab: 256, Positions: 64}
		w := cost.Workload{Model: model.Transformer("", shape), SeqLen: 64, GlobalBatch: s.batch, FP32: true}
		measured, _ := strconv.ParseFloat(times[i], 64)
		for name, p := range map[string]*cost.Profile{"profiled": profile, "unprofiled": nil} {
			step := cost.NewPredictor(w, p).Predict(h, cost.Plan{DP: 1, TP: 1, PP: 1, MicroBatch: s.batch}).Step
			b.ReportMetric(float64(step)/measured, fmt.Sprintf("%s/measured-width%d", name, s.width))
		}
	}
}
