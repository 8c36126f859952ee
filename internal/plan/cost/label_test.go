package cost

import (
	"reflect"
	"testing"

	"pgregory.net/rapid"
)

func TestALabelNamesOnePlan(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		number := func(name string) int { return rapid.IntRange(1, 16).Draw(t, name) }
		p := Plan{
			DP: number("dp"), TP: number("tp"), PP: number("pp"), CP: number("cp"), EP: number("ep"), Chunks: number("chunks"), ZeRO: number("zero") % 4,
			MicroBatch: number("mb") - 1, OffloadCPUs: number("offload") - 1, Growth: 2 * (number("growth") - 1), Recompute: Recompute(number("recompute") % 3),
			SeqParallel: rapid.Bool().Draw(t, "sp"), Uneven: rapid.Bool().Draw(t, "uneven"),
		}
		p.OwnPasses = p.MicroBatch == 0
		read, ok := ParseLabel(p.String(), p.GPUs())
		if _, longer := ParseLabel(p.String()+"-x", p.GPUs()); !ok || longer || !reflect.DeepEqual(read, p) {
			t.Fatalf("%+v was read as %+v", p, read)
		}
	})
}

func FuzzLabel(f *testing.F) {
	f.Add("fsdp-offload-recompute")
	f.Add("ddp-tp2-pp4-mb0")
	f.Fuzz(func(t *testing.T, label string) {
		if p, _ := ParseLabel(label, 8); min(p.DP, p.TP, p.PP, p.CP, p.EP, p.Chunks) < 1 {
			t.Errorf("read as %+v", p)
		}
	})
}
