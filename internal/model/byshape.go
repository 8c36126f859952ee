package model

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
)

// structural matches the names of fields that add to a network or change its layers.
var structural = regexp.MustCompile(`expert|moe|mamba|ssm|conv|linear_|_rank|state_size|hybrid|recurr|lru|cross_att|encoder|decoder|` +
	`shared|per_layer|altup|block_(types|configs)|_config$|multi_query|kv_heads|head_kv|query_group|^hc_|index_|patch_size|mel_bins|` +
	`embedding_size|embed_dim|kv_channels|adapter|cycles|random_blocks`)

// understood lists the fields that match structural but are read, or do not bear on the shape.
var understood = []string{
	"num_experts", "num_local_experts", "n_routed_experts", "num_experts_per_tok", "n_shared_experts", "moe_intermediate_size",
	"shared_expert_intermediate_size", "moe_layer_freq", "q_lora_rank", "kv_lora_rank", "index_n_heads", "index_head_dim", "index_topk",
	"quantization_config", "generation_config", "transformers.js_config", "decoder_start_token_id", "decoder_sparse_step",
}

// readByShape reads a model of a family that Motley does not know, if its fields leave no doubt about the layers.
func readByShape(c config, family string) Model {
	refuse := func(field, because string) {
		c.Get(field).Refuse(fmt.Sprintf("Motley cannot plan the model_type %s: %s", input.Quote(family), because), describeAsLayers)
	}
	for _, name := range c.Names {
		if value := c.Get(name); structural.MatchString(name) && !slices.Contains(understood, name) && isSet(value) {
			refuse(name, "it does not know the layers that "+input.Quote(name)+" describes")
		}
	}
	for _, name := range []string{"num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size", "vocab_size"} {
		if !c.Get(name).Present() {
			refuse("model_type", "it is not a known family, and has no "+name)
		}
	}
	if c.Get("type_vocab_size").Present() { // only BERT's kin have token types
		m := readBERT(c)
		m.Caveat = "read by its shape, as a BERT"
		return m
	}
	if task := c.task(); task != "" && task != "CausalLM" {
		refuse("architectures", "it is not a known family, nor a causal language model")
	}

	// Configs have long left out tie_word_embeddings when it is true.
	s := Shape{Tied: true, Window: when(c.flag("use_sliding_window", true), c.window(0))}
	activation := c.Get(c.spelling("hidden_act", "hidden_activation", "activation_function")).Text("")
	switch rms := c.Get("rms_norm_eps").Present(); {
	case slices.Contains([]string{"silu", "swish", "swiglu", "geglu"}, activation), rms && strings.HasPrefix(activation, "gelu"):
		s.Gated = true
	case activation == "" && rms:
		s.Gated = true
	case rms, !strings.HasPrefix(activation, "gelu") && !strings.HasPrefix(activation, "relu"):
		refuse("model_type", "neither hidden_act nor rms_norm_eps tells whether its MLP is gated")
	}
	biases := c.flag(c.spelling("use_bias", "bias"), false)
	s = c.shape(s).withAttentionBias(c.flag("attention_bias", biases))
	s.QKVBias = c.flag(c.spelling("qkv_bias", "use_qkv_bias"), s.QKVBias)
	s.MLPBias = c.flag("mlp_bias", biases)
	s.QKNorm = c.flag(c.spelling("use_qk_norm", "qk_layernorm"), false)
	s.NormBias = c.Get(c.spelling("layer_norm_eps", "layer_norm_epsilon", "norm_epsilon")).Present() && !c.Get("rms_norm_eps").Present()

	d := decoder{Shape: s}
	c.deepSeekTraits(&d, 0)
	if d.Experts.Count > 0 && c.Get("decoder_sparse_step").Present() {
		c.qwenExperts(&d, d.Experts)
	}
	m := c.build(d)
	m.Caveat = "read by its shape, so norms and biases that no field states are not counted"
	return m
}

func isSet(v input.Value) bool {
	if v.IsList() || v.IsMapping() {
		return len(v.List()) > 0
	}
	return !slices.Contains([]string{"", "false", "0", "0.0"}, v.Text(""))
}
