package shard

import (
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/motley-scheduler/motley/internal/input"
)

const sample = `{"format":"motley-graph","version":1,"batch":8,
"inputs":[{"name":"x","shape":[8,6]}],"buffers":[{"name":"m","shape":[4]}],
"parameters":[{"name":"w","shape":[4,6],"grad":true}],
"operators":[
{"op":"neg","in":["x"],"out":[{"name":"n","shape":[8,6]}],"letters":"ab->ab","linear":[[0]],"view":true},
{"op":"linear","in":["n","w"],"out":[{"name":"y","shape":[8,4],"grad":true}],"letters":"az,yz->ay","flops":4e9,"affine":true,"keeps":["n"]},
{"op":"add","in":["y","m"],"out":[{"name":"z","shape":[8,4],"grad":true}],"letters":"ab,b->ab","linear":[[0,1]]},
{"op":"update","in":["m"],"letters":".->"},
{"op":"sum","in":["z"],"out":[{"name":"loss","shape":[],"grad":true}],"letters":"ab->","linear":[[0]]}
],"loss":"loss"}`

func TestADamagedGraphIsRefusedOrPlanned(t *testing.T) {
	tokens := regexp.MustCompile(`"[^"]*"|\d+|true|\[[^\[{]*?\]`).FindAllStringIndex(sample, -1)
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			at, from := rapid.SampledFrom(tokens).Draw(t, "token"), rapid.SampledFrom(tokens).Draw(t, "other")
			other := rapid.SampledFrom([]string{sample[from[0]:from[1]], "0", "-1", "null", "[]", `"aa->aa"`}).Draw(t, "replacement")
			if g, err := ReadGraph(input.NewFile("g.json", sample[:at[0]]+other+sample[at[1]:])); err == nil {
				p := rig{speeds: []float64{2e9, 1e9}, bandwidth: 1e9}.synthesise(g).program()
				p.Outline()
				if len(p.JSON()) == 0 || !(p.Step >= 0) {
					t.Fatalf("got %+v", p.Prediction)
				}
			} else if !strings.HasPrefix(err.Error(), "g.json") {
				t.Fatalf("the refusal does not name the file: %v", err)
			}
		}
	})
}

func TestTooManyOperatorsAreRefused(t *testing.T) {
	text := `{"format":"motley-graph","version":1,"batch":1,"operators":[{}` + strings.Repeat(",{}", maxOperators) + "]}"
	if _, err := ReadGraph(input.NewFile("g.json", text)); err == nil || !strings.Contains(err.Error(), "past the limit of 50000") {
		t.Errorf("got %v", err)
	}
}
