package importer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// sinfoColumns is where each thing stands in sinfo's rows, counted from 1. Zero is a thing that it does not print.
type sinfoColumns struct {
	hosts, count, gres, state, cpus, memory, partition int
	hints                                              []int
}

type sinfoRow struct {
	line  int
	cells []string
}

func (r sinfoRow) cell(column int) string {
	if column == 0 || column > len(r.cells) {
		return ""
	}
	return r.cells[column-1]
}

var (
	gresHeading = regexp.MustCompile(`(?i)(?:^|[\s|;,"])GRES(?:$|[\s|;,"])`)
	nodeHeading = regexp.MustCompile(`(?i)(?:^|[\s|;,"])(?:NODELIST|HOSTNAMES|NODE_ADDR|NODES|PARTITION)\b`)
	gpuResource = regexp.MustCompile(`(?i)(?:^|[\s|;,"])gpu(?::[\w.+-]+)*:\d`)
	endsInCount = regexp.MustCompile(`(?i)^(?:[^g]|g[^p]|gp[^u]|gpu[^:]|gpu(?::[^:(]+)*:\d+(?:\(|$))`)
)

func isSinfoHeader(line string) bool {
	return gresHeading.MatchString(line) && nodeHeading.MatchString(line)
}

// isSinfo leaves out the output of squeue and sacct, which name GPUs in the same way.
func isSinfo(file *input.File) bool {
	start := strings.ToLower(file.Text())
	if strings.Contains(start, "jobid") || file.IsDocument() && !strings.Contains(start, "gres ") && !strings.Contains(start, "(null)") {
		return false
	}
	for _, line := range lines(file) {
		if isSinfoHeader(line) || gpuResource.MatchString(line) {
			return true
		}
	}
	return false
}

func readSinfo(_ Reader, file *input.File) (found listing) {
	var header *sinfoHeader
	var rows []sinfoRow
	for number, line := range lines(file) {
		switch {
		case isSinfoHeader(line) && header == nil:
			header, rows = newSinfoHeader(line), nil // what stood above it was a title
		case isSinfoHeader(line) || strings.HasPrefix(line, "CLUSTER: "):
		case header != nil:
			rows = append(rows, sinfoRow{number, header.split(file, number, line)})
		case delimiterOf(line) == ',' && len(gpuResource.FindAllString(line, 2)) > 1:
			file.Refuse(number, "with no header, it is ambiguous whether these are two types of GPU or two columns", sinfoFix)
		case gpuResource.MatchString(line) || strings.Contains(line, "(null)") || len(rows) > 0:
			rows = append(rows, sinfoRow{number, splitCells(line, delimiterOf(line))})
		}
		if len(rows) > mostSettings {
			refuseSize(file, number)
		}
	}
	var columns sinfoColumns
	if header != nil {
		columns = header.columns()
	} else if columns = guessColumns(file, rows); file.Err() == nil {
		found.notes = append(found.notes, columns.describeGuess())
	}
	if columns.hosts+columns.count == 0 {
		file.Refuse(0, "this output of sinfo has neither the nodes' names nor their number", sinfoFix)
	}
	columns.read(file, rows, &found)
	return found
}

func (c sinfoColumns) read(file *input.File, rows []sinfoRow, found *listing) {
	var hosts hostReader
	index, partitionOf, doubled := map[string]int{}, map[string]string{}, false
	for _, row := range rows {
		if file.Err() != nil {
			return
		}
		node, names := c.node(file, row), c.names(file, row, &hosts)
		if names == nil {
			names = make([]string, min(lastCount(row.cell(c.count)), cluster.MaxNodes+1))
			// Nodes without names cannot be told apart from one partition to the next.
			earlier, seen := partitionOf[row.cell(c.gres)]
			doubled = doubled || seen && earlier != row.cell(c.partition) && len(node.GPUs) > 0
			partitionOf[row.cell(c.gres)] = row.cell(c.partition)
		}
		for _, node.Name = range names {
			if i, seen := index[node.Name]; !seen || node.Name == "" {
				index[node.Name] = len(found.nodes)
				found.add(file, node)
			} else if first := &found.nodes[i]; len(first.Hints) < mostHints {
				first.Hints = append(first.Hints, row.cell(c.partition))
			}
		}
	}
	if doubled {
		found.notes = append(found.notes, "It names no nodes, so one that is in two partitions counts twice; to be sure, "+sinfoFix)
	}
}

func (c sinfoColumns) node(file *input.File, row sinfoRow) Node {
	gres := row.cell(c.gres)
	if items := splitOutside(gres, '(', ')'); len(items) > 0 && len(items[len(items)-1]) > len("gpu") && !endsInCount.MatchString(items[len(items)-1]) {
		refuseCut(file, row.line, gres)
	}
	node := Node{
		Line: row.line, GPUs: readGRES(file, row.line, gres), Unusable: unusableState(row.cell(c.state)),
		Host: cluster.Host{CPUs: min(lastCount(row.cell(c.cpus)), mostCPUs), Memory: memoryOf(strings.TrimSuffix(row.cell(c.memory), "+"))},
	}
	for _, column := range c.hints {
		node.Hints = append(node.Hints, listOf(strings.TrimSuffix(row.cell(column), "*"))...)
	}
	node.Hints = slices.Clip(node.Hints)
	return node
}

// names returns nil if the row's nodes can only be counted.
func (c sinfoColumns) names(file *input.File, row sinfoRow, reader *hostReader) []string {
	list, count := row.cell(c.hosts), row.cell(c.count)
	if count != "" && !isDigits(strings.ReplaceAll(count, "/", "")) {
		file.Refuse(row.line, "the number of nodes is "+input.Quote(count), sinfoFix)
	}
	if hosts, _ := Hosts(list); list == "" || count != "" && len(hosts) != lastCount(count) { // sinfo cuts a long list short
		reader.expanded += len(hosts)
		if reader.expanded > mostExpanded {
			refuseSize(file, row.line)
		}
		return nil
	}
	return reader.read(file, row.line, list)
}

func refuseCut(file *input.File, line int, gres string) {
	file.Refuse(line, fmt.Sprintf("sinfo has cut %s short to fit its column", input.Quote(gres)), sinfoFix)
}

// lastCount reads a number such as "64" or "64+", or the total that ends allocated/idle/other/total.
func lastCount(text string) int {
	parts := strings.Split(strings.TrimSuffix(text, "+"), "/")
	if len(parts) == 2 { // allocated and idle
		return countOf(parts[0]) + countOf(parts[1])
	}
	return countOf(parts[len(parts)-1])
}
