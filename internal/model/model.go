// Package model describes decoder-only transformers: their shape, parameters and arithmetic.
package model

// Model is the shape of a decoder-only transformer.
type Model struct {
	Name string

	Layers, Hidden          int
	Heads, KVHeads, HeadDim int
	FFN, Vocab              int
	Context                 int // the longest sequence it was built for; 0 if unknown

	GatedMLP         bool // three feed-forward matrices, not two
	TiedEmbeddings   bool
	LearnedPositions bool // a table of Context rows, which also caps the sequence length
	QKNorm           bool

	QKVBias, OutputBias, MLPBias, NormBias bool
}

// QWidth is the width of the queries over all heads. It need not equal Hidden.
func (m Model) QWidth() int { return m.Heads * m.HeadDim }

// KVWidth is the width of the keys, and of the values.
func (m Model) KVWidth() int { return m.KVHeads * m.HeadDim }

func (m Model) upProjections() int {
	if m.GatedMLP {
		return 2
	}
	return 1
}

func (m Model) layerMatrixParams() int {
	return m.Hidden * (2*m.QWidth() + 2*m.KVWidth() + (m.upProjections()+1)*m.FFN)
}

func (m Model) normParams() int { return m.Hidden + when(m.NormBias, m.Hidden) }

// LayerParams counts one transformer block.
func (m Model) LayerParams() int {
	return m.layerMatrixParams() + 2*m.normParams() +
		when(m.QKVBias, m.QWidth()+2*m.KVWidth()) +
		when(m.OutputBias, m.Hidden) +
		when(m.MLPBias, m.upProjections()*m.FFN+m.Hidden) +
		when(m.QKNorm, 2*m.HeadDim)
}

// VocabParams counts one vocabulary matrix: the token embedding, or the output head.
func (m Model) VocabParams() int { return m.Vocab * m.Hidden }

// EmbeddingParams counts the token and position tables.
func (m Model) EmbeddingParams() int {
	return m.VocabParams() + when(m.LearnedPositions, m.Context*m.Hidden)
}

// Params counts the whole model, tied weights once.
func (m Model) Params() int {
	return m.EmbeddingParams() + m.Layers*m.LayerParams() + m.normParams() + when(!m.TiedEmbeddings, m.VocabParams())
}

// LayerMatrixFLOPs is a block's forward arithmetic for one token, apart from attention.
func (m Model) LayerMatrixFLOPs() float64 { return 2 * float64(m.layerMatrixParams()) }

// AttentionFLOPs is a block's forward attention for one token. A causal mask skips half the scores.
func (m Model) AttentionFLOPs(seqLen int) float64 { return 2 * float64(seqLen) * float64(m.QWidth()) }

// HeadFLOPs is the output head's forward arithmetic for one token.
func (m Model) HeadFLOPs() float64 { return 2 * float64(m.VocabParams()) }

// DefaultSeqLen is the training sequence length to assume. A long context is rarely trained on in full.
func (m Model) DefaultSeqLen() int {
	const usual = 4096
	if m.Context > 0 {
		return min(m.Context, usual)
	}
	return usual
}

// LongestSeqLen is the longest sequence that the model can take at all.
func (m Model) LongestSeqLen() int {
	if m.LearnedPositions {
		return m.Context
	}
	return MaxSeqLen
}

func when(condition bool, count int) int {
	if condition {
		return count
	}
	return 0
}
