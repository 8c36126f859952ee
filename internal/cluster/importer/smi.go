package importer

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/units"
)

var (
	// queryField is a heading that only nvidia-smi prints.
	queryField = regexp.MustCompile(`(?i)^(?:index|uuid|gpu_uuid|serial|count|(?:driver|vbios)_version|compute_(?:cap|mode)|pstate|(?:memory|pci|pcie|mig|utilization|power|temperature|clocks|fan|ecc)\.[a-z].*)$`)
	product    = regexp.MustCompile(`(?i)^(?:(?:NVIDIA|Tesla|GeForce|Quadro|GRID|TITAN|RTX) [\w .()-]+|[AHV]\d+(?:-SXM|-PCIE| \d+GB )[\w-]*)$`)
	// hostPrefix is what pdsh, clush and `srun --label` put before each line.
	hostPrefix = regexp.MustCompile(`^\s*([\w.-]+): +`)
	gpuUUID    = regexp.MustCompile(`^GPU-[0-9a-fA-F-]{8,}$`)
)

// queryLine is a line of `nvidia-smi --query-gpu --format=csv`.
type queryLine struct {
	host  string
	cells []string
}

func splitQuery(line string) (q queryLine) {
	if found := hostPrefix.FindStringSubmatch(line); found != nil {
		q.host, line = found[1], line[len(found[0]):]
	}
	delimiter := ','
	if at := strings.IndexAny(line, ";\t"); at >= 0 {
		delimiter = rune(line[at])
	}
	q.cells = splitCells(line, delimiter)
	return q
}

// column finds a heading, which may end in its unit.
func (q queryLine) column(names ...string) int {
	return slices.IndexFunc(q.cells, func(cell string) bool {
		name, _, _ := strings.Cut(strings.ToLower(cell), "[")
		return slices.Contains(names, strings.TrimSpace(name))
	})
}

func (q queryLine) isHeader() bool {
	return q.column("name", "gpu_name") >= 0 && (len(q.cells) == 1 || slices.ContainsFunc(q.cells, queryField.MatchString))
}

func (q queryLine) filled() int {
	return len(slices.DeleteFunc(slices.Clone(q.cells), func(cell string) bool { return cell == "" }))
}

// isRow reports whether a line starts with an index, or has a product or an amount of memory.
func (q queryLine) isRow() bool {
	return isDigits(q.cells[0]) || slices.ContainsFunc(q.cells, func(cell string) bool { return product.MatchString(cell) || strings.HasSuffix(cell, " MiB") })
}

func hasQueryHeader(file *input.File) bool { return namesQueryFields(file) && isQuery(file) }

var namesQueryFields = matching(`(?i)\b(?:memory\.total|driver_version|pci\.bus_id)\b`)

// isQuery takes a header, or a first row that names a product. Under any other header, such rows are another kind of table.
func isQuery(file *input.File) bool {
	const within = 20
	for number, line := range lines(file) {
		switch q := splitQuery(line); {
		case q.isHeader() || slices.ContainsFunc(q.cells, product.MatchString):
			return true
		case q.filled() > 2 || number > within:
			return false
		}
	}
	return false
}

// card is one row: a GPU, and what tells it from the others.
type card struct {
	GPUs
	index, uuid string
	sampled     bool // it has a timestamp, so a loop may have printed it many times
}

func readQuery(_ Reader, file *input.File) (found listing) {
	var header queryLine
	seen, current, indices := map[string]bool{}, map[string]int{}, map[[2]string]bool{}
	for number, line := range lines(file) {
		q := splitQuery(line)
		var c card
		switch {
		case q.isHeader():
			header = q
			delete(current, q.host)
			continue
		case q.filled() == 0 || header.cells == nil && len(seen) == 0 && !q.isRow(): // blank, or a title
			continue
		case header.cells != nil:
			c = header.read(file, number, q)
		default:
			c = guessCard(file, number, q)
		}
		at, started := current[q.host]
		repeated := started && c.index != "" && indices[[2]string{fmt.Sprint(at), c.index}]
		if c.uuid != "" && seen[c.uuid] || c.uuid == "" && repeated && c.sampled {
			continue
		}
		// Several machines' output may be joined: each starts with its header, or counts its GPUs from 0 again.
		if !started || repeated {
			at, current[q.host] = len(found.nodes), len(found.nodes)
			found.add(file, Node{Name: q.host, Line: number})
		}
		seen[c.uuid], indices[[2]string{fmt.Sprint(at), c.index}] = true, true
		if node := &found.nodes[at]; len(node.GPUs) <= mostKinds {
			node.GPUs = add(node.GPUs, c.GPUs)
		}
	}
	if len(found.nodes) == 0 {
		file.Refuse(0, "there is no GPU under the header", smiFix)
	}
	return found
}

func (q queryLine) read(file *input.File, number int, row queryLine) card {
	get := func(names ...string) string {
		if i := q.column(names...); i >= 0 && i < len(row.cells) && !strings.HasPrefix(row.cells[i], "[") && row.cells[i] != "N/A" {
			return row.cells[i]
		}
		return ""
	}
	c := card{GPUs: GPUs{Name: get("name", "gpu_name"), Count: 1}, index: get("index"), uuid: get("uuid", "gpu_uuid"), sampled: get("timestamp") != ""}
	if extra := row.cells[min(len(row.cells), len(q.cells)):]; strings.Join(extra, "") != "" || len(row.cells) < len(q.cells) && len(row.cells) < 2 || c.Name == "" {
		file.Refuse(number, fmt.Sprintf("this is not a GPU's row of %d values: %s", len(q.cells), input.Quote(strings.Join(row.cells, ", "))), smiFix)
	}
	c.Memory, c.Form = readMemory(file.Cell("memory.total", get("memory.total"), number)), formOf(c.Name)
	if strings.EqualFold(get("mig.mode.current"), "Enabled") {
		c.Form = SplitCard
	}
	return c
}

// guessCard reads a row that has no header. Its largest amount is the memory, unless that is what is used or free.
func guessCard(file *input.File, number int, row queryLine) card {
	const leastMemory = 2 * units.GiB
	c := card{GPUs: GPUs{Count: 1}}
	for i, cell := range row.cells {
		switch {
		case product.MatchString(cell):
			c.Name = cell
		case gpuUUID.MatchString(cell):
			c.uuid = cell
		case strings.EqualFold(cell, "Enabled"):
			file.Refuse(number, `with no header, it is ambiguous whether "Enabled" is the MIG mode`, smiFix)
		case i == 0 && isDigits(cell) && len(cell) <= 2:
			c.index = cell
		case memoryOf(cell) >= leastMemory && memoryOf(cell) < 1000*units.GiB:
			c.Memory = max(c.Memory, memoryOf(cell))
		}
	}
	c.Form = formOf(c.Name)
	if c.Name == "" {
		file.Refuse(number, "this row names no GPU: "+input.Quote(strings.Join(row.cells, ", ")), smiFix)
	}
	return c
}

// readMemory reads an amount such as "81559 MiB" or "24GB". One with no unit is in MiB.
func readMemory(v input.Value) units.Bytes {
	text := v.Text("")
	figure := strings.TrimRight(text, "KMGTiBkmgtIb ")
	unit := memoryOf("1" + strings.TrimSpace(text[len(figure):]))
	return units.Bytes(v.WithText(figure).Float(0, 0, 1e8)) * unit
}
