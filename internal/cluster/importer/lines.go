package importer

import (
	"fmt"
	"iter"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// lines yields each line that is not blank, with its number, until the file has a problem.
func lines(file *input.File) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		number := 0
		for line := range strings.Lines(file.Text()) {
			number++
			if len(line) > input.RecordLimit {
				file.Refuse(number, fmt.Sprintf("a line is longer than the limit of %d MiB", input.RecordLimit>>20), "check that this is the file you meant")
			}
			if file.Err() != nil {
				return
			}
			if strings.TrimSpace(line) != "" && !yield(number, strings.TrimRight(line, "\n")) {
				return
			}
		}
	}
}

func (l *listing) add(file *input.File, node Node) {
	l.nodes = append(l.nodes, node)
	if len(l.nodes) > cluster.MaxNodes {
		refuseSize(file, node.Line)
	}
}

func refuseSize(file *input.File, line int) {
	file.Refuse(line, errTooMany.Error(), "describe a smaller cluster")
}

// hostReader expands the host lists of one file, which may name each node many times.
type hostReader struct{ expanded int }

const mostExpanded = 20 * cluster.MaxNodes

func (h *hostReader) read(file *input.File, line int, list string) []string {
	hosts, err := Hosts(list)
	h.expanded += len(hosts)
	if err != nil {
		file.Refuse(line, "cannot read the host list "+input.Quote(list)+": "+err.Error(), "correct the range")
	} else if h.expanded > mostExpanded {
		file.Refuse(line, fmt.Sprintf("its host lists expand to more than the limit of %d names", mostExpanded), "describe a smaller cluster")
	}
	return hosts
}

func hasPrefixFold(text, prefix string) bool {
	return len(text) >= len(prefix) && strings.EqualFold(text[:len(prefix)], prefix)
}
