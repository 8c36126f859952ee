package model

import (
	"fmt"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
)

func readBERT(c config) Model { return c.encoder(0, true) }

// RoBERTa numbers its positions from 2.
func readRoBERTa(c config) Model { return c.encoder(2, false) }

func (c config) encoder(sparePositions int, poolsChoices bool) Model {
	s := c.shape(Shape{Bidirectional: true, Tied: true, Positions: c.size("max_position_embeddings", 512, MaxSeqLen)}).withBiases(true)
	embedding := s.embedding()
	embedding.Params += c.Get("type_vocab_size").Int(2, 0, MaxVocab)*s.Hidden + s.normParams()

	dense := s.Hidden*s.Hidden + s.Hidden
	head := Layer{Name: "pooler", Role: Head, Params: dense}
	switch task := c.task(); task {
	case "":
	case "MaskedLM", "PreTraining":
		head = s.head()
		head.linear(s.Hidden, s.Hidden, true)
		head.Params += s.Vocab + when(task == "PreTraining" && poolsChoices, dense+2*s.Hidden+2)
	case "SequenceClassification", "TokenClassification", "QuestionAnswering":
		head = Layer{Name: "classifier", Role: Head, Params: when(task == "SequenceClassification", dense) + c.labels()*(s.Hidden+1)}
	default:
		c.refuseTask()
	}
	m := s.stack(embedding, func(int) Layer { return s.block() }, head)
	m.Context = max(1, s.Positions-sparePositions)
	return m
}

func (c config) refuseTask() {
	c.Get("architectures").Refuse("Motley does not know the head for "+input.Quote(c.task()), "remove architectures to plan the model without it")
}

func readViT(c config) Model {
	s := c.shape(Shape{Bidirectional: true, Vocab: 1}).withBiases(true)
	s.QKVBias = c.flag("qkv_bias", true)
	s.Vocab = 0
	image, patch := c.size("image_size", 224, 4000), c.size("patch_size", 16, 4000)
	if patch > image {
		c.Get("patch_size").Refuse(fmt.Sprintf("a patch of %d is larger than the image of %d", patch, image), "lower patch_size")
	}
	s.Positions = (image/patch)*(image/patch) + 1
	embedding := s.embedding()
	embedding.linear(c.size("num_channels", 3, MaxHeads)*patch*patch, s.Hidden, true)
	embedding.Params += s.Hidden // the class token

	outputs := c.width("pooler_output_size", s.Hidden)
	if task := c.task(); task == "ImageClassification" {
		outputs = c.labels()
	} else if task != "" {
		c.refuseTask()
	}
	m := s.stack(embedding, func(int) Layer { return s.block() }, Layer{Name: "head", Role: Head, Params: s.normParams() + outputs*(s.Hidden+1)})
	m.Bounded, m.FixedInput = false, true
	return m
}

// T5 is planned with targets as long as its inputs.
func readT5(c config) Model {
	multilingual := c.Get("model_type").Text("") == "mt5"
	s := c.shape(Shape{HeadDim: 64, Tied: !multilingual})
	activation := c.Get("feed_forward_proj").Text("")
	s.Gated = strings.HasPrefix(activation, "gated") || activation == "" && multilingual
	buckets := c.size("relative_attention_num_buckets", 32, MaxWidth) * s.Heads
	encoder, decoder := s, s
	encoder.Bidirectional, decoder.Cross = true, true
	decoder.Layers = c.size("num_decoder_layers", s.Layers, MaxLayers)

	// Each stack has a table of relative positions, and a last norm.
	embedding, head := s.embedding(), s.head()
	embedding.Params += buckets + s.normParams()
	head.Params += buckets
	decoderBlock := decoder.block()
	decoderBlock.Output *= 2 // the encoder's output travels beside the decoder's

	m := Model{Shape: decoder, Context: c.size("n_positions", 512, MaxSeqLen)}
	m.Shape.Layers += encoder.Layers
	m.add(embedding, 1)
	m.add(encoder.block(), encoder.Layers)
	m.add(decoderBlock, decoder.Layers)
	m.add(head, 1)
	return m
}
