package plan

import (
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

// blocksIn counts the blocks in each stage, which leaves out the embedding and the head.
func blocksIn(m *model.Model, stages []cost.Stage) []int {
	blocks, order := make([]int, len(stages)), m.Order
	for i, stage := range stages {
		for _, kind := range order[:stage.Layers] {
			if m.Kinds[kind].Role == model.Block {
				blocks[i]++
			}
		}
		order = order[stage.Layers:]
	}
	return blocks
}
