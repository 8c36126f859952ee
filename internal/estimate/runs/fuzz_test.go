package runs

import (
	"math"
	"strings"
	"testing"
)

func FuzzRuns(f *testing.F) {
	f.Add(start + "tp,pp,zero,micro_batch,status,step_s\ngpt2,1024,64,a100,8,2,2,1,4,ok,1.5")
	f.Add("layers;hidden;heads;vocab;seq_len;global_batch;gpu;gpus;pp;stage_gpus;stage_layers;peak_mem_gib\n4;256;4;1000;128;8;a100+t4;2;2;A100|T4;4|2;1,5")
	f.Fuzz(func(t *testing.T, text string) {
		runs, err := read(text)
		if err != nil && !strings.HasPrefix(err.Error(), "runs.csv") {
			t.Fatalf("the refusal names no file: %v", err)
		}
		for i := 0; err == nil && i < len(runs); i++ {
			if step := float64(runs[i].Predict(nil).Step); !(step > 0) || math.IsInf(step, 0) {
				t.Fatalf("a step of %v s", step)
			}
		}
	})
}
