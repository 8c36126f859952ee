package importer

import (
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
)

var (
	hasGPULine       = matching(`(?im)^[^#\n]*\bName\s*=\s*gpu\b`)
	hasSlurmConfLine = matching(`(?im)^[^#\n]*\b(?:Gres|PartitionName|ClusterName)\s*=`)
)

func isGresConf(file *input.File) bool { return hasGPULine(file) && !hasSlurmConfLine(file) }

func readGresConfAlone(r Reader, file *input.File) listing {
	reader := confReader{Reader: r}
	reader.read(file, 0)
	found := reader.devices(file, &hostReader{})
	found.notes = []string{"gres.conf does not say which nodes are in service, or have these GPUs by default; the slurm.conf beside it does"}
	return found
}

// devices returns the GPUs that a gres.conf has for each node. Lines that name no node make one whose name is empty.
func (c *confReader) devices(main *input.File, hosts *hostReader) (found listing) {
	index := map[string]int{}
	for _, s := range c.settings {
		if !strings.EqualFold(s.values["name"], "gpu") {
			continue
		}
		gpus := GPUs{Name: s.values["type"], Form: formOf(s.values["type"])}
		gpus.Count = s.count("count", max(1, len(hosts.read(s.file, s.line, s.values["file"]))))
		if s.values["multiplefiles"] != "" {
			gpus.Count = 1
		}
		names := []string{""}
		if list := s.values["nodename"]; list != "" {
			names = hosts.read(s.file, s.line, list)
		}
		for _, name := range names {
			if _, known := index[name]; !known {
				index[name] = len(found.nodes)
				found.add(s.file, Node{Name: name, Line: s.line})
			}
			node := &found.nodes[index[name]]
			node.GPUs = add(node.GPUs, gpus)
		}
		main.Fail(s.file.Err())
		if main.Err() != nil {
			break
		}
	}
	return found
}
