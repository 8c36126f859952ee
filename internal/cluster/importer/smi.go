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

func hasQueryHeader(file *input.File) bool { return namesQueryFields(file) && isQuery(file) }

var namesQueryFields = matching(`(?i)\b(?:memory\.total|driver_version|pci\.bus_id)\b`)

// isQuery looks for a header or a product, and stops at what may be the header of another kind of table.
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
	sampled     bool // it has a timestamp, so --loop may have printed it many times
}

func readQuery(_ Reader, file *input.File) (found listing) {
	type slot struct {
		node  int
		index string
	}
	var header queryLine
	uuids := map[string]bool{}
	slots := map[slot]bool{}
	nodeOf := map[string]int{} // by host
	for number, line := range lines(file) {
		q := splitQuery(line)
		switch {
		case q.isHeader():
			header = q
			delete(nodeOf, q.host)
			continue
		case q.filled() == 0 || header.cells == nil && !slices.ContainsFunc(q.cells, product.MatchString): // blank, or a title
			continue
		case header.cells == nil && q.filled() > 1:
			file.Refuse(number, "this looks like nvidia-smi's output, but has no header line to say what its columns are", smiFix)
		case header.cells == nil:
			header.cells = []string{"name"}
		}
		c := header.read(file, number, q)
		at, started := nodeOf[q.host]
		repeated := started && c.index != "" && slots[slot{at, c.index}]
		if c.uuid != "" && uuids[c.uuid] || c.uuid == "" && repeated && c.sampled {
			continue
		}
		// Several machines' output may be joined: each starts with its header, or counts its GPUs from 0 again.
		if !started || repeated {
			at = len(found.nodes)
			nodeOf[q.host] = at
			found.add(file, Node{Name: q.host, Line: number})
		}
		uuids[c.uuid] = true
		slots[slot{at, c.index}] = true
		found.nodes[at].GPUs = add(found.nodes[at].GPUs, c.GPUs)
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
	name := get("name", "gpu_name")
	surplus := strings.Join(row.cells[min(len(row.cells), len(q.cells)):], "")
	if name == "" || surplus != "" || len(row.cells) < min(2, len(q.cells)) {
		file.Refuse(number, fmt.Sprintf("this is not a GPU's row of %d values: %s", len(q.cells), input.Quote(strings.Join(row.cells, ", "))), smiFix)
	}
	gpu := GPUs{Name: name, Count: 1, Form: formOf(name), Memory: readMemory(file.Cell("memory.total", get("memory.total"), number))}
	if strings.EqualFold(get("mig.mode.current"), "Enabled") {
		gpu.Form = SplitCard
	}
	return card{GPUs: gpu, index: get("index"), uuid: get("uuid", "gpu_uuid"), sampled: get("timestamp") != ""}
}

// readMemory reads an amount such as "81559 MiB" or "24GB". One with no unit is in MiB.
func readMemory(v input.Value) units.Bytes {
	text := v.Text("")
	figure := strings.TrimRight(text, "KMGTiBkmgtIb ")
	unit := memoryOf("1" + strings.TrimSpace(text[len(figure):]))
	return units.Bytes(v.WithText(figure).Float(0, 0, 1e8)) * unit
}
