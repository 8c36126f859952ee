package plan

import (
	"slices"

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

// withBlockInEach moves a block from the fullest stage to each that has none.
func withBlockInEach(m *model.Model, stages []cost.Stage) []cost.Stage {
	blocks := blocksIn(m, stages)
	for i := range blocks {
		if blocks[i] == 0 {
			blocks[slices.Index(blocks, slices.Max(blocks))]--
			blocks[i]++
		}
	}
	stages = slices.Clone(stages)
	for i := range stages {
		stages[i].Layers = 0
	}
	stage := 0
	for _, kind := range m.Order {
		if m.Kinds[kind].Role == model.Block {
			if blocks[stage] == 0 {
				stage++
			}
			blocks[stage]--
		}
		stages[stage].Layers++
	}
	return stages
}
