package importer

import (
	"cmp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// readSlurmJSON reads `scontrol show nodes --json` and `sinfo --json`. Since Slurm 23.02, the second has a record for each group of nodes.
func readSlurmJSON(_ Reader, file *input.File) (found listing) {
	seen := map[string]bool{}
	for record := range jsonObjects(file, "nodes", "sinfo") {
		// either picks the field of a node's record, or that of a group's.
		either := func(ofNode string, ofGroup ...string) tree {
			if record.at("nodes", "nodes").value != nil {
				return record.at(ofGroup...)
			}
			return record.at(ofNode)
		}
		state := slices.Concat(either("state", "node", "state").texts(), record.at("state_flags").texts())
		features := strings.Join(either("features", "features", "total").texts(), ",")
		memory := either("real_memory", "memory", "minimum")
		node := Node{
			GPUs: readGRES(file, 0, either("gres", "gres", "total").text()), Unusable: unusableState(strings.Join(state, "+")),
			Hints: append(listOf(features), either("partitions", "partition", "name").texts()...),
			Host:  cluster.Host{CPUs: cpusOf(either("cpus", "cpus", "minimum").text()), Memory: memoryOf(cmp.Or(memory.text(), memory.at("number").text()))},
		}
		for _, node.Name = range either("name", "nodes", "nodes").texts() {
			if !seen[node.Name] {
				seen[node.Name] = true
				found.add(file, node)
			}
		}
	}
	return found
}
