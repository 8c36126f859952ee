package model

import (
	"slices"
	"strings"
	"sync"
)

var builtins = sync.OnceValue(func() []Model {
	return []Model{
		gpt2("gpt2", 12, 768, 12),
		gpt2("gpt2-medium", 24, 1024, 16),
		gpt2("gpt2-large", 36, 1280, 20),
		gpt2("gpt2-xl", 48, 1600, 25),
		llama("llama-2-7b", "llama", 4096, Shape{Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 32, FFN: 11008, Vocab: 32000}),
		llama("llama-2-13b", "llama", 4096, Shape{Layers: 40, Hidden: 5120, Heads: 40, KVHeads: 40, FFN: 13824, Vocab: 32000}),
		llama("llama-3-8b", "llama", 8192, Shape{Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 8, FFN: 14336, Vocab: 128256}),
		llama("llama-3-70b", "llama", 8192, Shape{Layers: 80, Hidden: 8192, Heads: 64, KVHeads: 8, FFN: 28672, Vocab: 128256}),
		llama("llama-3.1-8b", "llama", 131072, Shape{Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 8, FFN: 14336, Vocab: 128256}),
		llama("llama-3.1-405b", "llama", 131072, Shape{Layers: 126, Hidden: 16384, Heads: 128, KVHeads: 8, FFN: 53248, Vocab: 128256}),
		llama("mistral-7b", "mistral", 32768, Shape{Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 8, FFN: 14336, Vocab: 32000, Window: 4096}),
		llama("mixtral-8x7b", "mixtral", 32768, Shape{
			Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 8, FFN: 14336, Vocab: 32000, Experts: Experts{Count: 8, PerToken: 2, FFN: 14336},
		}),
		llama("qwen2.5-0.5b", "qwen2", 32768, Shape{Layers: 24, Hidden: 896, Heads: 14, KVHeads: 2, FFN: 4864, Vocab: 151936, QKVBias: true, Tied: true}),
	}
})

func gpt2(name string, layers, hidden, heads int) Model {
	s := Shape{
		Layers: layers, Hidden: hidden, Heads: heads, KVHeads: heads, HeadDim: hidden / heads,
		FFN: 4 * hidden, Vocab: 50257, Positions: 1024, Tied: true,
	}
	m := Transformer(name, s.withBiases(true))
	m.Family = "gpt2"
	return m
}

func llama(name, family string, context int, s Shape) Model {
	s.HeadDim = s.Hidden / s.Heads
	s.Gated = true
	m := Transformer(name, s)
	m.Family, m.Context = family, context
	return m
}

// BuiltinNames lists the models that need no config file.
func BuiltinNames() []string {
	var names []string
	for _, m := range builtins() {
		names = append(names, m.Name)
	}
	return names
}

// Builtin finds a model by name, ignoring letter case, dashes and underscores. Callers must not change its layers.
func Builtin(name string) (Model, bool) {
	plain := strings.NewReplacer("-", "", "_", "")
	i := slices.IndexFunc(builtins(), func(m Model) bool { return strings.EqualFold(plain.Replace(m.Name), plain.Replace(name)) })
	if i < 0 {
		return Model{}, false
	}
	return builtins()[i], true
}
