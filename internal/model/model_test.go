package model

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/reference"
)

func TestBuiltinsHaveTheirPublishedSizes(t *testing.T) {
	for name, want := range map[string]int{
		"gpt2": 124439808, "GPT2_Large": 774030080, "gpt2-xl": 1557611200, "llama2-7b": 6738415616, "llama-2-13b": 13015864320,
		"llama-3-8b": 8030261248, "llama-3-70b": 70553706496, "llama-3.1-405b": 405853388800,
		"mistral-7b": 7241732096, "qwen2.5-0.5b": 494032768,
	} {
		if m, _ := Builtin(name); m.Params() != want {
			t.Errorf("%s has %d parameters, want %d", name, m.Params(), want)
		}
	}
}

func TestConfigsGiveExactCounts(t *testing.T) {
	for config, want := range map[string]int{
		`{"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257, "n_inner": null}`: 124439808,
		`{"model_type": "gpt_neox", "num_hidden_layers": 6, "hidden_size": 512, "num_attention_heads": 8,
		  "intermediate_size": 2048, "vocab_size": 50304}`: 70426624,
		`{"model_type": "llama", "num_hidden_layers": 32, "hidden_size": 4096, "num_attention_heads": 32,
		  "intermediate_size": 11008, "vocab_size": 32000}`: 6738415616,
	} {
		if m, err := ReadConfig("m", input.NewFile("c", config)); err != nil || m.Params() != want {
			t.Errorf("%s: got %d, %v", config, m.Params(), err)
		}
	}
}

func TestRealConfigsAreCountedExactlyOrRefusedByName(t *testing.T) {
	counts, read := input.NewFile("parameters.csv", reference.Text(t, "data", "models", "parameters.csv")), 0
	for row := range counts.Rows([]string{"folder", "model_type", "total_params"}, nil) {
		folder, family := row.Get("folder").Text(""), row.Get("model_type").Text("")
		m, err := ReadConfig(folder, input.NewFile(folder, reference.Text(t, "data", "models", folder, "config.json")))
		if families[family] == nil {
			if err == nil || !strings.Contains(err.Error(), family) {
				t.Errorf("%s: got %v", folder, err)
			}
		} else if read++; err != nil || m.Params() != row.Get("total_params").Int(0, 0, 1<<50) {
			t.Errorf("%s: got %d, %v", folder, m.Params(), err)
		}
	}
	if read < 8 {
		t.Errorf("only %d configs were read", read)
	}
}

func TestBadConfigsAreRefused(t *testing.T) {
	for config, want := range map[string]string{
		`{}`:                        "model_type is missing",
		`{"model_type": "mixtral"}`: `cannot plan the model_type "mixtral"`,
		`{"model_type": "llama"}`:   "num_hidden_layers is missing",
		"{\"model_type\": \"gpt2\",\n\"n_layer\": 1e9}":                                     `c:2: n_layer is "1e9"`,
		`{"model_type": "gpt2", "n_layer": 2, "n_embd": 100, "n_head": 7, "vocab_size": 9}`: "7 heads do not divide",
	} {
		if _, err := ReadConfig("m", input.NewFile("c", config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}
