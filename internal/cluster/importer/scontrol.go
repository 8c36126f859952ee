package importer

import (
	"cmp"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// SlurmNode is a node as scontrol shows it. Its Hints are its features.
type SlurmNode struct {
	Node
	Reason     string // what an admin gave as the reason for its state
	Partitions []string
}

// ReadScontrol reads `scontrol show node`, with or without --oneliner. With --details, it has the types of the GPUs in use.
func ReadScontrol(file *input.File) (nodes []SlurmNode, err error) {
	var shown record
	flush := func() {
		if shown.fields != nil {
			node := shown.slurmNode()
			markInUse(node.GPUs, shown.gpus("gresused", "alloctres"))
			nodes = append(nodes, SlurmNode{node, shown.get("reason"), listOf(shown.get("partitions"))})
		}
	}
	for number, line := range lines(file) {
		// Free text comes last, and may look like fields.
		line, _, _ = strings.Cut(" "+strings.TrimSpace(line), " Comment=")
		line, _, _ = strings.Cut(line, " Extra=")
		line, reason, _ := strings.Cut(line, " Reason=")
		s := newSetting(file, number, line)
		s.fields["reason"] = reason
		if s.kind == "nodename" {
			flush()
			shown = s.record
		} else if shown.fields != nil {
			for key, value := range s.fields {
				shown.fields[key] = cmp.Or(shown.fields[key], value)
			}
		}
		if len(nodes) > cluster.MaxNodes {
			refuseSize(file, number)
		}
	}
	flush()
	return nodes, file.Err()
}

func (s *source) readScontrol() {
	nodes, _ := ReadScontrol(s.File) // the file keeps the error
	for _, node := range nodes {
		node.Hints = append(node.Hints, node.Partitions...)
		s.add(node.Node)
	}
}
