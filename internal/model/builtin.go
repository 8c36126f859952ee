package model

import (
	"slices"
	"strings"
)

var builtins = []Model{
	gpt2("gpt2", 12, 768, 12),
	gpt2("gpt2-medium", 24, 1024, 16),
	gpt2("gpt2-large", 36, 1280, 20),
	gpt2("gpt2-xl", 48, 1600, 25),
	llama(Model{Name: "llama-2-7b", Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 32, FFN: 11008, Vocab: 32000, Context: 4096}),
	llama(Model{Name: "llama-2-13b", Layers: 40, Hidden: 5120, Heads: 40, KVHeads: 40, FFN: 13824, Vocab: 32000, Context: 4096}),
	llama(Model{Name: "llama-3-8b", Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 8, FFN: 14336, Vocab: 128256, Context: 8192}),
	llama(Model{Name: "llama-3-70b", Layers: 80, Hidden: 8192, Heads: 64, KVHeads: 8, FFN: 28672, Vocab: 128256, Context: 8192}),
	llama(Model{Name: "llama-3.1-8b", Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 8, FFN: 14336, Vocab: 128256, Context: 131072}),
	llama(Model{Name: "llama-3.1-405b", Layers: 126, Hidden: 16384, Heads: 128, KVHeads: 8, FFN: 53248, Vocab: 128256, Context: 131072}),
	llama(Model{Name: "mistral-7b", Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 8, FFN: 14336, Vocab: 32000, Context: 32768}),
	llama(Model{
		Name: "qwen2.5-0.5b", Layers: 24, Hidden: 896, Heads: 14, KVHeads: 2, FFN: 4864, Vocab: 151936, Context: 32768,
		QKVBias: true, TiedEmbeddings: true,
	}),
}

func gpt2(name string, layers, hidden, heads int) Model {
	return Model{
		Name: name, Layers: layers, Hidden: hidden, Heads: heads, KVHeads: heads, HeadDim: hidden / heads,
		FFN: 4 * hidden, Vocab: 50257, Context: 1024, TiedEmbeddings: true, LearnedPositions: true,
		QKVBias: true, OutputBias: true, MLPBias: true, NormBias: true,
	}
}

func llama(m Model) Model {
	m.HeadDim, m.GatedMLP = m.Hidden/m.Heads, true
	return m
}

// BuiltinNames lists the models that need no config file.
func BuiltinNames() []string {
	names := make([]string, len(builtins))
	for i, m := range builtins {
		names[i] = m.Name
	}
	return names
}

// Builtin finds a model by name, ignoring letter case, dashes and underscores.
func Builtin(name string) (Model, bool) {
	plain := strings.NewReplacer("-", "", "_", "")
	i := slices.IndexFunc(builtins, func(m Model) bool { return strings.EqualFold(plain.Replace(m.Name), plain.Replace(name)) })
	if i < 0 {
		return Model{}, false
	}
	return builtins[i], true
}
