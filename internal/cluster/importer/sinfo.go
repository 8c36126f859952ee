package importer

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

var (
	hostHeadings  = []string{"nodelist", "hostnames", "node_addr"}
	countHeadings = []string{"nodes", "nodes(a/i/o/t)", "nodes(a/i)"}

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

// readSinfo reads the rows under the first header. What stands above that is a title.
func (s *source) readSinfo() {
	var header *sinfoHeader
	partitionOf := fields{} // by GRES
	for number, line := range lines(s.File) {
		if header == nil && isSinfoHeader(line) {
			header = newSinfoHeader(line)
		} else if header != nil && !isSinfoHeader(line) && !strings.HasPrefix(line, "CLUSTER: ") {
			s.addSinfoRow(newRow(s.File, number, header.names, header.split(s.File, number, line)), partitionOf)
		}
	}
	if header == nil {
		s.Refuse(0, "this looks like sinfo's output, but has no header line to say what its columns are", sinfoFix)
	} else if header.column(slices.Concat(hostHeadings, countHeadings)...) < 0 {
		s.Refuse(0, "this output of sinfo has neither the nodes' names nor their number", sinfoFix)
	}
}

func (s *source) addSinfoRow(row record, partitionOf fields) {
	gres, partition := row.get("gres"), row.get("partition")
	if items := splitOutside(gres, '(', ')'); len(items) > 0 && len(items[len(items)-1]) > len("gpu") && !endsInCount.MatchString(items[len(items)-1]) {
		refuseCut(s.File, row.line, gres)
	}
	node := row.slurmNode()
	names := s.sinfoNames(row)
	if names == nil {
		names = make([]string, min(lastCount(row.get(countHeadings...)), cluster.MaxNodes+1))
		if earlier, seen := partitionOf[gres]; seen && earlier != partition && len(node.GPUs) > 0 {
			s.notes = []string{"It names no nodes, so one that is in two partitions counts twice; to be sure, " + sinfoFix}
		}
		partitionOf[gres] = partition
	}
	for _, node.Name = range names {
		if first := s.named(node.Name); first != nil && node.Name != "" {
			first.addHint(partition)
		} else {
			s.add(node)
		}
	}
}

// sinfoNames returns nil if the row's nodes can only be counted.
func (s *source) sinfoNames(row record) []string {
	list, count := row.get(hostHeadings...), row.get(countHeadings...)
	if count != "" && !isDigits(strings.ReplaceAll(count, "/", "")) {
		row.refuse("the number of nodes is "+input.Quote(count), sinfoFix)
	}
	if _, err := Hosts(list); errors.Is(err, errRange) && count != "" { // sinfo cuts a long list short
		return nil
	}
	names := s.hosts(row, list)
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
