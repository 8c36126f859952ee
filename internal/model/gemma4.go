package model

import (
	"slices"
	"strconv"
)

// Gemma 4's global blocks have wider heads, its last blocks may borrow keys and values from earlier
// ones, and each block may have an embedding of its own.
func readGemma4(c config) Model {
	s := c.gated(Shape{Heads: 8, KVHeads: 4, HeadDim: 256, Vocab: 262144, Tied: true, ExtraNorms: 2, QKNorm: true, Window: c.window(512)})
	d := decoder{Shape: s, local: allBut(6)}
	c.readLayerTypes(&d)
	own := c.nullable("hidden_size_per_layer_input", 256, MaxHeads)
	borrowFrom := s.Layers - c.Get("num_kv_shared_layers").Int(0, 0, s.Layers)
	sameKV := c.flag("attention_k_eq_v", false)
	if c.flag("enable_moe_block", false) {
		s.Experts = Experts{Count: c.size("num_experts", 0, maxExperts), FFN: c.width("moe_intermediate_size", 0)}
		s.Experts.PerToken = c.size("top_k_experts", 0, s.Experts.Count)
		s.ExtraNorms += 3
	}

	block := func(i int) Layer {
		b := s
		global := !d.local(i) || i == s.Layers-1
		borrows := i >= borrowFrom
		b.HeadDim, b.KVHeads = c.gemma4Heads(s, i, global, sameKV)
		if global {
			b.Window = 0
		}
		b.FFN += when(borrows && c.flag("use_double_wide_mlp", false), b.FFN)
		if b.Experts.Count > 0 {
			b.Experts.SharedFFN = b.FFN
		}
		l := b.block()
		var kv Layer
		kv.linear(b.Hidden, b.KVHeads*b.HeadDim, b.QKVBias)
		absent := max(when(borrows, 2), when(global && sameKV, 1))
		l.Params += when(b.Experts.Count > 0, b.Hidden+b.Experts.Count) - absent*kv.Params - when(borrows, b.HeadDim)
		l.Products -= absent * kv.Products
		l.LoRA -= absent * (b.Hidden + b.KVHeads*b.HeadDim)
		if own > 0 {
			l.linear(b.Hidden, own, false)
			l.linear(own, b.Hidden, false)
			l.Params += b.Hidden
		}
		return l
	}
	embedding := s.embedding()
	embedding.linear(s.Hidden, s.Layers*own, false)
	embedding.Params += own * (1 + s.Layers*c.size("vocab_size_per_layer_input", 262144, MaxVocab))
	m := s.stack(embedding, block, s.head())
	m.Context = c.Get("max_position_embeddings").Int(0, 1, 1<<30)
	return m
}

// gemma4Heads reads a block's heads from the newer per_layer_config, or else from the older global fields.
func (c config) gemma4Heads(s Shape, block int, global, sameKV bool) (headDim, kvHeads int) {
	if slices.Contains(c.Names, "per_layer_config") {
		overrides := c.Get("per_layer_config").Fields()
		for _, name := range overrides.Names {
			if number, err := strconv.Atoi(name); err == nil && number == block {
				own := config{overrides.Get(name).Fields()}
				return own.size("head_dim", s.HeadDim, MaxHeads), own.size("num_key_value_heads", s.KVHeads, MaxHeads)
			}
		}
	} else if global {
		if sameKV {
			s.KVHeads = c.size("num_global_key_value_heads", s.KVHeads, MaxHeads)
		}
		return c.size("global_head_dim", 512, MaxHeads), s.KVHeads
	}
	return s.HeadDim, s.KVHeads
}
