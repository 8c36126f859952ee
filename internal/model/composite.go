package model

import "slices"

// composite is a language model with an image encoder. Training is planned on text, so the encoder
// only takes up memory, beside the embedding.
type composite struct {
	text  string // the text model's family, where its config does not say
	tied  bool   // whether the head is tied, where neither config says
	tower func(outer, vision config, hidden int) int
}

var composites = map[string]composite{
	"gemma3":       {"gemma3_text", true, gemma3Tower},
	"mistral3":     {"mistral", true, pixtralTower},
	"llama4":       {"llama4_text", false, llama4Tower},
	"qwen2_vl":     {"qwen2", false, qwen2Tower},
	"qwen2_5_vl":   {"qwen2", false, qwen25Tower},
	"qwen3_vl":     {"qwen3", false, qwen3Tower},
	"qwen3_vl_moe": {"qwen3_moe", false, qwen3Tower},
	"qwen3_5":      {"qwen3_5_text", false, qwen3Tower},
	"qwen3_5_moe":  {"qwen3_5_moe_text", false, qwen3Tower},
}

func readComposite(c config, family string) Model {
	text := config{c.Get("text_config").Fields()}
	if text.Get("text_config").Present() {
		text.Get("text_config").Refuse("a text_config is nested in another", "give the inner one as the config")
		return Model{}
	}
	known, ok := composites[family]
	m := readConfig(text, known.text)
	if len(m.Kinds) == 0 {
		return m
	}
	if family != "llama4" { // whose head belongs to the text model
		m.tie(c.flag("tie_word_embeddings", text.flag("tie_word_embeddings", known.tied || m.Shape.Tied)))
	}
	if ok {
		m.Kinds[0].Params += known.tower(c, config{c.Get("vision_config").Fields()}, m.Shape.Hidden)
	} else {
		m.Caveat = "only the text model is counted"
	}
	return m
}

// Older Qwen-VL configs have the text model's fields at the top.
func readFlatQwenVL(family string) func(config) Model {
	return func(c config) Model {
		m := readQwen2(c)
		m.Kinds[0].Params += composites[family].tower(c, config{c.Get("vision_config").Fields()}, m.Shape.Hidden)
		return m
	}
}

func (m *Model) tie(tied bool) {
	if at := slices.IndexFunc(m.Kinds, func(l Layer) bool { return l.Logits > 0 }); at >= 0 {
		head := &m.Kinds[at]
		head.Params += head.Tied
		head.Tied = when(tied, head.Logits*m.Shape.Hidden)
		head.Params -= head.Tied
		m.Shape.Tied = tied
	}
}

// tower counts an image encoder's blocks, which have plain multi-head attention.
func tower(s Shape) int {
	s.Heads, s.KVHeads, s.HeadDim = 1, 1, s.Hidden
	return s.Layers * s.block().Params
}

func (c config) visionShape(layers, hidden, ffn int) Shape {
	return Shape{
		Layers: c.size(c.spelling("num_hidden_layers", "depth"), layers, MaxLayers),
		Hidden: c.width(c.spelling("embed_dim", "hidden_size"), hidden),
		FFN:    c.width("intermediate_size", ffn),
	}
}

func (c config) small(name string, fallback int) int { return c.size(name, fallback, 64) }

// patch returns the values in a patch of an image.
func (c config) patch(side int) int {
	side = c.small("patch_size", side)
	return c.small(c.spelling("num_channels", "in_channels", "in_chans"), 3) * side * side
}

func (c config) patches(image, patch int) int {
	side := c.size("image_size", image, 1<<14) / c.small("patch_size", patch)
	return side * side
}

func gemma3Tower(_, c config, hidden int) int {
	s := c.visionShape(12, 768, 3072).withBiases(true)
	h := s.Hidden
	pooling := h + 4*h*h + 4*h + 2*h + 2*h*s.FFN + s.FFN + h
	return (c.patch(16)+1+c.patches(224, 16))*h + tower(s) + 2*h + when(c.flag("vision_use_head", true), pooling) + h*hidden + h
}

func pixtralTower(outer, c config, hidden int) int {
	s := c.visionShape(24, 1024, 4096)
	s.Gated = true
	h, merge := s.Hidden, outer.small("spatial_merge_size", 2)
	projector := h + merge*merge*h*h + h*hidden + hidden*hidden + when(outer.flag("multimodal_projector_bias", false), 2*hidden)
	return (c.patch(14)+1)*h + tower(s) + projector
}

func llama4Tower(_, c config, hidden int) int {
	s := c.visionShape(34, 768, 5632).withBiases(true)
	out := c.width("projector_output_dim", 4096)
	adapter := s.FFN*c.width("projector_input_dim", 4096) + out*out
	return (c.patch(14)+c.patches(448, 14)+2+4)*s.Hidden + tower(s) + adapter + c.width("vision_output_dim", 7680)*hidden
}

// merger counts the two matrices that turn a square of patches into one token.
func (c config) merger(width, out int) (params, merged int) {
	side := c.size("spatial_merge_size", 2, 16)
	merged = side * side * width
	return (merged + 1) * (merged + out), merged
}

func (c config) videoPatch(side int) int { return c.patch(side) * c.small("temporal_patch_size", 2) }

func qwen2Tower(_, c config, hidden int) int {
	h := c.width("embed_dim", 1280)
	s := Shape{Layers: c.size("depth", 32, MaxLayers), Hidden: h, FFN: h * c.small("mlp_ratio", 4)}
	merger, _ := c.merger(h, c.width("hidden_size", hidden))
	return (c.videoPatch(14)+2)*h + tower(s.withBiases(true)) + merger
}

func qwen25Tower(_, c config, hidden int) int {
	s := c.visionShape(32, 3584, 3420).withBiases(true)
	s.Gated, s.NormBias = true, false
	merger, _ := c.merger(s.Hidden, c.width("out_hidden_size", hidden))
	return (c.videoPatch(14)+1)*s.Hidden + tower(s) + merger
}

func qwen3Tower(_, c config, hidden int) int {
	s := c.visionShape(27, 1152, 4304).withBiases(true)
	merger, merged := c.merger(s.Hidden, c.width("out_hidden_size", hidden))
	taps := len(c.indices("deepstack_visual_indexes"))
	return (c.videoPatch(16)+1+c.width("num_position_embeddings", 2304)+2)*s.Hidden + tower(s) + merger + taps*(merger+2*merged)
}
