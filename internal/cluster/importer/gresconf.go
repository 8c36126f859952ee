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

func (s *source) readGresConf() {
	c := conf{source: s}
	c.read(s.File, 0)
	c.each(c.addDevices)
	s.notes = []string{"gres.conf does not say which nodes are in service, or have these GPUs by default; the slurm.conf beside it does"}
}

// addDevices reads a line of gres.conf. Lines that name no node make one whose name is empty.
func (c *conf) addDevices(s setting) {
	if !strings.EqualFold(s.get("name"), "gpu") {
		return
	}
	gpus := newGPUs(s.get("type"), s.count("count", max(1, len(c.hosts(s.record, s.get("file"))))))
	if s.get("multiplefiles") != "" {
		gpus.Count = 1
	}
	names := []string{""}
	if list := s.get("nodename"); list != "" {
		names = c.hosts(s.record, list)
	}
	for _, name := range names {
		if c.named(name) == nil {
			c.add(Node{Name: name, Line: s.line})
		}
		node := c.named(name)
		node.GPUs = add(node.GPUs, gpus)
	}
}
