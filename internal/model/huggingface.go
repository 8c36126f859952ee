package model

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
)

// Limits on a model's shape. Together they keep a parameter count within an int64.
const (
	MaxSeqLen = 1 << 24
	maxLayers = 1024
	maxWidth  = 1 << 20
	maxHeads  = 4096
	maxVocab  = 1 << 24
)

// families reads each model_type, with the facts about it that no field of its config states.
var families = map[string]func(input.Fields) Model{
	"llama": func(f input.Fields) Model {
		m := withAttentionBias(llamaStyle(f, llamaDefaults{}), f)
		m.MLPBias = f.Get("mlp_bias").Bool(false)
		return m
	},
	"mistral": func(f input.Fields) Model { return llamaStyle(f, llamaDefaults{kvHeads: 8}) },
	"qwen2": func(f input.Fields) Model {
		m := llamaStyle(f, llamaDefaults{kvHeads: 32})
		m.QKVBias = true
		return m
	},
	"qwen3": func(f input.Fields) Model {
		m := withAttentionBias(llamaStyle(f, llamaDefaults{kvHeads: 32, headDim: 128}), f)
		m.QKNorm = true
		return m
	},
	"gemma": func(f input.Fields) Model {
		return withAttentionBias(llamaStyle(f, llamaDefaults{kvHeads: 16, headDim: 256, tied: true}), f)
	},
	"gpt2": func(f input.Fields) Model {
		m := gptStyle(f, "n_layer", "n_embd", "n_head", "n_inner")
		m.Context, m.LearnedPositions = f.Get("n_positions").Int(1024, 1, MaxSeqLen), true
		m.TiedEmbeddings = f.Get("tie_word_embeddings").Bool(true)
		return m
	},
	"gpt_neox": func(f input.Fields) Model {
		f.Get("intermediate_size").Required("8192")
		m := gptStyle(f, "num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size")
		m.Context = f.Get("max_position_embeddings").Int(0, 1, MaxSeqLen)
		m.TiedEmbeddings = f.Get("tie_word_embeddings").Bool(false)
		m.QKVBias = f.Get("attention_bias").Bool(true)
		m.OutputBias = m.QKVBias
		return m
	},
}

// ReadConfig reads a Hugging Face config.json. A family that it does not know is refused, never guessed.
func ReadConfig(name string, file *input.File) (Model, error) {
	fields := file.JSON().Fields()
	family := fields.Get("model_type").Required(`"llama"`)
	read, known := families[family.Text("")]
	if !known {
		family.Refuse("Motley cannot plan the model_type "+input.Quote(family.Text("")),
			"it reads "+strings.Join(slices.Sorted(maps.Keys(families)), ", "))
		return Model{}, file.Err()
	}
	m := read(fields)
	m.Name = name
	return m, file.Err()
}

// llamaDefaults are what transformers assumes for absent fields. Zero means "follow from the heads".
type llamaDefaults struct {
	kvHeads, headDim int
	tied             bool
}

func llamaStyle(f input.Fields, defaults llamaDefaults) Model {
	m := shape(f, "num_hidden_layers", "hidden_size", "num_attention_heads")
	m.GatedMLP = true
	m.FFN = f.Get("intermediate_size").Required("11008").Int(1, 1, maxWidth)
	m.Context = f.Get("max_position_embeddings").Int(0, 1, MaxSeqLen)
	m.TiedEmbeddings = f.Get("tie_word_embeddings").Bool(defaults.tied)

	// An explicit null means one key head per query head, whatever the family's default.
	if defaults.kvHeads > 0 && !slices.Contains(f.Names, "num_key_value_heads") {
		m.KVHeads = defaults.kvHeads
	}
	kvHeads := f.Get("num_key_value_heads")
	if m.KVHeads = kvHeads.Int(m.KVHeads, 1, maxHeads); m.Heads%m.KVHeads != 0 {
		kvHeads.Refuse(fmt.Sprintf("%d key-value heads do not divide %d attention heads", m.KVHeads, m.Heads), "correct num_key_value_heads")
	}
	if m.HeadDim = f.Get("head_dim").Int(defaults.headDim, 1, maxHeads); m.HeadDim == 0 {
		m.HeadDim = evenHeadDim(m, f.Get("num_attention_heads"))
	}
	return m
}

func withAttentionBias(m Model, f input.Fields) Model {
	m.QKVBias = f.Get("attention_bias").Bool(false)
	m.OutputBias = m.QKVBias
	return m
}

func gptStyle(f input.Fields, layers, hidden, heads, ffn string) Model {
	m := shape(f, layers, hidden, heads)
	m.HeadDim = evenHeadDim(m, f.Get(heads))
	m.FFN = f.Get(ffn).Int(4*m.Hidden, 1, maxWidth)
	m.QKVBias, m.OutputBias, m.MLPBias, m.NormBias = true, true, true, true
	return m
}

// shape reads the fields that every family has, under that family's names for them.
func shape(f input.Fields, layers, hidden, heads string) Model {
	m := Model{
		Layers: f.Get(layers).Required("32").Int(1, 1, maxLayers),
		Hidden: f.Get(hidden).Required("4096").Int(1, 1, maxWidth),
		Heads:  f.Get(heads).Required("32").Int(1, 1, maxHeads),
		Vocab:  f.Get("vocab_size").Required("32000").Int(1, 1, maxVocab),
	}
	m.KVHeads = m.Heads
	return m
}

func evenHeadDim(m Model, heads input.Value) int {
	if m.Hidden%m.Heads != 0 {
		heads.Refuse(fmt.Sprintf("%d heads do not divide the hidden size %d", m.Heads, m.Hidden), "correct one of them")
	}
	return m.Hidden / m.Heads
}
