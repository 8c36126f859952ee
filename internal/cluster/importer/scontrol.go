package importer

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// SlurmNode is a node as scontrol shows it. Its Hints are its features.
type SlurmNode struct {
	Node
	State, Reason string // such as MIXED+DRAIN, and what an admin gave as the reason
	Partitions    []string
}

// scontrolKey finds where a field starts. Values may hold spaces (OS, Reason) and "=" (CfgTRES).
var scontrolKey = regexp.MustCompile(`(?:^|\s)([A-Za-z][A-Za-z_]*)=`)

// ReadScontrol reads `scontrol show node`, with or without --oneliner. With --details, it has the types of the GPUs in use.
func ReadScontrol(file *input.File) ([]SlurmNode, error) {
	var nodes []SlurmNode
	var fields map[string]string
	start := 0
	flush := func() {
		if fields != nil {
			nodes = append(nodes, slurmNode(file, start, fields))
		}
	}
	for number, line := range lines(file) {
		line = strings.TrimSpace(line)
		if hasPrefixFold(line, "NodeName=") {
			flush()
			fields = map[string]string{}
			start = number
		}
		if len(nodes) > cluster.MaxNodes {
			refuseSize(file, number)
		}
		if fields != nil {
			readFields(line, fields)
		}
	}
	flush()
	return nodes, file.Err()
}

// readFields keeps the first value of each key, since free text such as a Reason comes late and may look like fields.
func readFields(line string, fields map[string]string) {
	keys := scontrolKey.FindAllStringSubmatchIndex(line, -1)
	for i, at := range keys {
		key, end := strings.ToLower(line[at[2]:at[3]]), len(line)
		freeText := i == 0 && (key == "reason" || key == "comment" || key == "extra" || key == "os")
		if i+1 < len(keys) && !freeText {
			end = keys[i+1][0]
		}
		if _, seen := fields[key]; !seen {
			fields[key] = strings.TrimSpace(line[at[1]:end])
		}
		if freeText && key != "os" {
			return
		}
	}
}

func slurmNode(file *input.File, line int, fields map[string]string) SlurmNode {
	n := SlurmNode{
		State: fields["state"], Reason: fields["reason"], Partitions: listOf(fields["partitions"]),
		Node: Node{
			Name: fields["nodename"], Line: line, Unusable: unusableState(fields["state"]),
			Hints: listOf(cmp.Or(fields["activefeatures"], fields["availablefeatures"], fields["features"])),
			Host: cluster.Host{
				CPUs:   cpusOf(cmp.Or(fields["cpuefctv"], fields["cputot"])),
				Memory: max(0, memoryOf(fields["realmemory"])-memoryOf(fields["memspeclimit"])),
			},
		},
	}
	n.GPUs = readGRES(file, line, cmp.Or(fields["gres"], fields["cfgtres"]))
	markInUse(n.GPUs, readGRES(file, line, cmp.Or(fields["gresused"], fields["alloctres"])))
	return n
}

func readGRES(file *input.File, line int, list string) []GPUs {
	gpus, err := parseGRES(list)
	if err != nil {
		file.Refuse(line, err.Error(), "write it as in gpu:a100:4")
	}
	return gpus
}

func readScontrolListing(_ Reader, file *input.File) (found listing) {
	nodes, _ := ReadScontrol(file) // the file keeps the error
	for _, node := range nodes {
		node.Hints = append(node.Hints, node.Partitions...)
		found.add(file, node.Node)
	}
	return found
}
