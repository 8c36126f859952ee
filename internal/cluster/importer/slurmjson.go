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
		names, gres := record.at("name").texts(), record.at("gres")
		state, features := slices.Concat(record.at("state").texts(), record.at("state_flags").texts()), record.at("features")
		cpus, memory, partitions := record.at("cpus"), record.at("real_memory"), record.at("partitions")
		if group := record.at("nodes", "nodes"); group.value != nil {
			names, gres, state, features = group.texts(), gres.at("total"), record.at("node", "state").texts(), features.at("total")
			cpus, memory, partitions = cpus.at("minimum"), record.at("memory", "minimum"), record.at("partition", "name")
		}
		node := Node{
			GPUs: readGRES(file, 0, gres.text()), Unusable: unusableState(strings.Join(state, "+")),
			Hints: append(listOf(strings.Join(features.texts(), ",")), partitions.texts()...),
			Host:  cluster.Host{CPUs: cpusOf(cpus.text()), Memory: memoryOf(cmp.Or(memory.text(), memory.at("number").text()))},
		}
		for _, node.Name = range names {
			if !seen[node.Name] {
				seen[node.Name] = true
				found.add(file, node)
			}
		}
	}
	return found
}
