package cost

import (
	"encoding/json"
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
)

func measuredProfile(gpu string) *Profile {
	d := &Device{Memory: 8e9, Bandwidth: 2e10, FP32: Arithmetic{1e11, 3e10}, Workers: 4}
	for kind := range d.Collectives {
		d.Collectives[kind] = Transfer{1e-4 * float64(kind+1), 1e9 / float64(kind+1)}
	}
	profile := (*Profile)(nil).Clone()
	profile.Devices[gpu] = d
	return profile
}

func TestMeasurementsTakeThePlaceOfTheDatasheet(t *testing.T) {
	profile, on := measuredProfile("cpu"), func(slots int) Hardware { return Hardware{Nodes: []Nodes{nodesOf("cpu", 1, slots)}} }
	for kind, measured := range profile.Devices["cpu"].Collectives {
		time := func(slots int) float64 { return float64(profile.Collective(Collective(kind), on(slots), 1e6)) }
		if want := measured.Latency + 1e6/measured.Bandwidth; math.Abs(time(4)/want-1) > 1e-9 || time(1) != 0 || time(2) >= want || time(8) <= want {
			t.Errorf("%s takes %v, %v and %v on 2, 4 and 8, and was measured at %v on 4", CollectiveNames[kind], time(2), time(4), time(8), want)
		}
	}
	if got := profile.Rates(on(1).Nodes[0].GPU, false); got != (Rates{1e11, 3e10, 2e10}) {
		t.Errorf("got %+v", got)
	}

	w, plan, other := workload("gpt2", 128, 8), Plan{DP: 4, TP: 1, PP: 1, ZeRO: 3, MicroBatch: 2}, on(4)
	other.Nodes[0].GPU.FP32, other.Nodes[0].GPU.MemoryBandwidth, other.Nodes[0].GPU.LinkBandwidth = 1, 1, 1
	if a, b := NewPredictor(w, profile).Predict(on(4), plan), NewPredictor(w, profile).Predict(other, plan); a.Step != b.Step {
		t.Errorf("another datasheet changed %v to %v", a.Step, b.Step)
	}
}

func TestMeasurementsAreReadBackAndBadOnesRefused(t *testing.T) {
	profile := measuredProfile("RTX 9090")
	text, _ := json.Marshal(profile)
	if read, err := ReadProfile(input.NewFile("p", string(text))); err != nil || !reflect.DeepEqual(read, profile) {
		t.Errorf("got %+v, %v", read, err)
	}
	for want, change := range map[string][2]string{
		"bytes_per_s": {`"bytes_per_s":1000000000}`, `"bytes_per_s":0}`},
		"all_to_all":  {`"all_to_all"`, `"all2all"`},
		"workers":     {`"workers":4`, `"workers":0`},
	} {
		bad := strings.Replace(string(text), change[0], change[1], 1)
		if _, err := ReadProfile(input.NewFile("p", bad)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
