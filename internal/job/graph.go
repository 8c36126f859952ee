package job

import (
	"crypto/sha256"
	"fmt"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/shard"
)

func (s *Spec) attachGraph(v input.Value, open func(name string, limit int) (*input.File, error)) error {
	file, err := open(v.Text(""), shard.FileLimit)
	if err != nil {
		return err
	}
	graph, err := shard.ReadGraph(file)
	switch {
	case err != nil:
		return err
	case s.Batch > 0 && s.Batch != graph.Batch:
		v.Refuse(fmt.Sprintf("the graph is of a batch of %d, and the job's is %d", graph.Batch, s.Batch), "export it again with a whole batch")
	case s.MicroBatch > 0 && s.MicroBatch < graph.Batch, s.GrowBatch, s.Fork, s.Precision == "fp16":
		v.Refuse("a graph's programs cannot be run with micro_batch, grow_batch, fork or fp16", "remove one or the other")
	}
	s.Graph = file.Text()
	return nil
}

// ReadGraph returns nil if the job supplies none.
func (s *Spec) ReadGraph() (*plan.Graph, error) {
	if s.Graph == "" {
		return nil, nil
	}
	graph, err := shard.ReadGraph(input.NewFile("the graph of "+s.Name, s.Graph))
	return &plan.Graph{Graph: graph, Key: fmt.Sprintf("%x", sha256.Sum256([]byte(s.Graph)))}, err
}
