package importer

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// sinfoRow is a line of sinfo's output, under its header.
type sinfoRow struct {
	header *sinfoHeader
	line   int
	cells  []string
}

// get returns the cell under the first of these headings that the header has.
func (r sinfoRow) get(headings ...string) string {
	if i := r.header.column(headings...); i >= 0 && i < len(r.cells) {
		return r.cells[i]
	}
	return ""
}

var (
	hostHeadings  = []string{"NODELIST", "HOSTNAMES", "NODE_ADDR"}
	countHeadings = []string{"NODES", "NODES(A/I/O/T)", "NODES(A/I)"}

	gresHeading = regexp.MustCompile(`(?i)(?:^|[\s|;,"])GRES(?:$|[\s|;,"])`)
	nodeHeading = regexp.MustCompile(`(?i)(?:^|[\s|;,"])(?:NODELIST|HOSTNAMES|NODE_ADDR|NODES|PARTITION)\b`)
	gpuResource = regexp.MustCompile(`(?i)(?:^|[\s|;,"])gpu(?::[\w.+-]+)*:\d`)
	endsInCount = regexp.MustCompile(`(?i)^(?:[^g]|g[^p]|gp[^u]|gpu[^:]|gpu(?::[^:(]+)*:\d+(?:\(|$))`)
)

func isSinfoHeader(line string) bool {
	return gresHeading.MatchString(line) && nodeHeading.MatchString(line)
}

// isSinfo takes output with no header too, so that it can be refused as such. It leaves out squeue and sacct, which name GPUs alike.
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
	var hosts hostReader
	index := map[string]int{}
	partitionOf := map[string]string{} // by GRES
	for row := range sinfoRows(file) {
		node := row.node(file)
		names := row.names(file, &hosts)
		gres, partition := row.get("GRES"), row.get("PARTITION")
		if names == nil {
			names = make([]string, min(lastCount(row.get(countHeadings...)), cluster.MaxNodes+1))
			if earlier, seen := partitionOf[gres]; seen && earlier != partition && len(node.GPUs) > 0 {
				found.notes = []string{"It names no nodes, so one that is in two partitions counts twice; to be sure, " + sinfoFix}
			}
			partitionOf[gres] = partition
		}
		for _, node.Name = range names {
			if i, seen := index[node.Name]; !seen || node.Name == "" {
				index[node.Name] = len(found.nodes)
				found.add(file, node)
			} else if first := &found.nodes[i]; len(first.Hints) < mostHints {
				first.Hints = append(first.Hints, partition)
			}
		}
	}
	return found
}

// sinfoRows yields the rows under the first header. What stands above that is a title.
func sinfoRows(file *input.File) iter.Seq[sinfoRow] {
	return func(yield func(sinfoRow) bool) {
		var header *sinfoHeader
		for number, line := range lines(file) {
			switch {
			case header == nil && isSinfoHeader(line):
				header = newSinfoHeader(line)
			case header == nil || isSinfoHeader(line) || strings.HasPrefix(line, "CLUSTER: "):
			case !yield(sinfoRow{header, number, header.split(file, number, line)}):
				return
			}
		}
		if header == nil {
			file.Refuse(0, "this looks like sinfo's output, but has no header line to say what its columns are", sinfoFix)
		} else if header.column(hostHeadings...) < 0 && header.column(countHeadings...) < 0 {
			file.Refuse(0, "this output of sinfo has neither the nodes' names nor their number", sinfoFix)
		}
	}
}

func (r sinfoRow) node(file *input.File) Node {
	gres := r.get("GRES")
	if items := splitOutside(gres, '(', ')'); len(items) > 0 && len(items[len(items)-1]) > len("gpu") && !endsInCount.MatchString(items[len(items)-1]) {
		refuseCut(file, r.line, gres)
	}
	features := listOf(r.get("ACTIVE_FEATURES", "AVAIL_FEATURES", "FEATURES", "AVAIL_FE"))
	return Node{
		Line: r.line, GPUs: readGRES(file, r.line, gres), Unusable: unusableState(r.get("STATECOMPLETE", "STATE")),
		Hints: slices.Clip(append(features, listOf(strings.TrimSuffix(r.get("PARTITION"), "*"))...)),
		Host:  cluster.Host{CPUs: min(lastCount(r.get("CPUS", "CPUS(A/I/O/T)")), mostCPUs), Memory: memoryOf(strings.TrimSuffix(r.get("MEMORY"), "+"))},
	}
}

// names returns nil if the row's nodes can only be counted.
func (r sinfoRow) names(file *input.File, reader *hostReader) []string {
	list, count := r.get(hostHeadings...), r.get(countHeadings...)
	if count != "" && !isDigits(strings.ReplaceAll(count, "/", "")) {
		file.Refuse(r.line, "the number of nodes is "+input.Quote(count), sinfoFix)
	}
	if _, err := Hosts(list); errors.Is(err, errRange) && count != "" { // sinfo cuts a long list short
		return nil
	}
	names := reader.read(file, r.line, list)
	if count != "" && len(names) != lastCount(count) {
		return nil
	}
	return names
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
