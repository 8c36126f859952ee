package load

import "github.com/motley-scheduler/motley/internal/plan/shard"

// Graph reads what motley.export_graph wrote.
func Graph(path string) (*shard.Graph, error) {
	file, err := open(path, shard.FileLimit)
	if err != nil {
		return nil, err
	}
	return shard.ReadGraph(file)
}
