package importer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

var (
	nodeState = regexp.MustCompile(`(?i)^(?:alloc|allocated|blocked|comp|completing|down|drain|drained|draining|drng|fail|failing|failg|future|futr|idle|inval|` +
		`maint|mix|mixed|npc|perfctrs|planned|plnd|pow_dn|pow_up|power_down|power_up|powered_down|powering_down|powering_up|reboot|boot|resv|reserved|unk|unknown|n/a)` +
		`(?:\+\w+)*[*~#!%$@^+-]*$`)
	byState  = regexp.MustCompile(`^\d+/\d+/\d+/\d+$`)
	integer  = regexp.MustCompile(`^\d+\+?$`)
	hostList = regexp.MustCompile(`^[A-Za-z][\w.,\[\]-]*$`)
)

// sinfoColumn is one column's values.
type sinfoColumn []string

func (c sinfoColumn) all(pattern *regexp.Regexp) bool {
	return !slices.ContainsFunc(c, func(cell string) bool { return !pattern.MatchString(cell) })
}

func (c sinfoColumn) has(chars string) bool {
	return slices.ContainsFunc(c, func(cell string) bool { return strings.ContainsAny(cell, chars) })
}

func (c sinfoColumn) distinct() int { return len(slices.Compact(slices.Sorted(slices.Values(c)))) }

// guessColumns works out from their values what the columns of `sinfo --noheader` are. It refuses where two readings would give different GPUs.
func guessColumns(file *input.File, rows []sinfoRow) (c sinfoColumns) {
	columns := transpose(file, rows)
	var numbers, words []int
	for i, values := range columns {
		switch column := i + 1; {
		case slices.ContainsFunc(values, gpuResource.MatchString):
			if c.gres == 0 || slices.ContainsFunc(columns[c.gres-1], func(cell string) bool { return strings.Contains(cell, "(IDX:") }) {
				c.gres = column
			}
		case values.all(nodeState):
			c.state = column
		case values.all(integer) || values.all(byState):
			numbers = append(numbers, column)
		default:
			words = append(words, column)
		}
	}
	if c.gres == 0 {
		file.Refuse(0, "no column of it has GPUs", sinfoFix)
		return c
	}
	c.hosts = hostColumn(columns, words, c.gres, len(numbers) > 0)
	c.hints = slices.DeleteFunc(words, func(column int) bool { return column == c.hosts })
	if len(c.hints) > 0 {
		c.partition = c.hints[0]
	}
	switch {
	case c.hosts > 0 && (len(numbers) == 0 || columns[c.hosts-1].has("[") || len(c.hints) > 0 || slices.ContainsFunc(numbers, func(n int) bool { return likeCPUs(columns[n-1]) }) ||
		columns[numbers[0]-1].distinct() == 1 && columns[numbers[0]-1][0] == "1"):
	case c.hosts == 0 && len(numbers) > 0 && (numbers[0] == 1 || len(numbers) == 1 && (!likeCPUs(columns[numbers[0]-1]) || c.partition > 0 && columns[c.partition-1].has("*"))):
		c.count = numbers[0]
	case c.hosts > 0 && numbers[0] == 1:
		c.count, c.partition, c.hints, c.hosts = 1, c.hosts, []int{c.hosts}, 0
	default:
		file.Refuse(rows[0].line, "with no header, it is ambiguous which column has the nodes' names or their number", sinfoFix)
	}
	return c
}

// transpose drops what follows the shortest row's last value, since only a reason, which has spaces, makes rows differ.
func transpose(file *input.File, rows []sinfoRow) (columns []sinfoColumn) {
	const mostColumns = 100
	if len(rows) == 0 {
		return nil
	}
	shortest := slices.MinFunc(rows, func(a, b sinfoRow) int { return len(a.cells) - len(b.cells) })
	columns = make([]sinfoColumn, min(len(shortest.cells), mostColumns))
	for _, row := range rows {
		at := slices.IndexFunc(row.cells, gpuResource.MatchString)
		if at >= len(columns) {
			file.Refuse(shortest.line, "this row has fewer values than others, and there is no header to say which they are", sinfoFix)
		}
		for i := range columns {
			columns[i] = append(columns[i], row.cells[i])
		}
	}
	return columns
}

// likeCPUs reports whether numbers could be the CPUs or memory of nodes.
func likeCPUs(values sinfoColumn) bool {
	const fewest = 4
	return !slices.ContainsFunc(values, func(cell string) bool { return lastCount(cell) < fewest || lastCount(cell)%2 == 1 })
}

// hostColumn tells nodes' names from partitions and features: they have ranges, or else digits, and each has its own GPUs.
func hostColumn(columns []sinfoColumn, words []int, gres int, counted bool) (best int) {
	for _, column := range words {
		values := columns[column-1]
		if values.has("[") {
			return column
		}
		numbered := !slices.ContainsFunc(values, func(cell string) bool { return !strings.ContainsAny(cell, "0123456789") })
		if values.all(hostList) && (numbered || !counted) && namesHosts(values, columns[gres-1]) && (best == 0 || values.distinct() > columns[best-1].distinct()) {
			best = column
		}
	}
	return best
}

func namesHosts(values, gres sinfoColumn) bool {
	const enough = 50
	gresOf := map[string]string{}
	for i, name := range values {
		earlier, seen := gresOf[name]
		if seen && earlier != gres[i] || name == unnamed {
			return false
		}
		if !seen && len(gresOf) < enough && slices.ContainsFunc(listOf(name), func(part string) bool { return len(candidates(part, cluster.Builtin())) > 0 }) {
			return false
		}
		gresOf[name] = gres[i]
	}
	return true
}

func (c sinfoColumns) describeGuess() string {
	if c.hosts > 0 {
		return fmt.Sprintf("It has no header, so column %d was taken for the nodes' names", c.hosts)
	}
	return fmt.Sprintf("It has no header, so column %d was taken for the number of nodes", c.count)
}
