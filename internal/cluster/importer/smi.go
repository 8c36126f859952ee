package importer

import (
	"fmt"
	"maps"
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

// headings returns the cells in lower case, and without the units that they may end in.
func (q queryLine) headings() (names []string) {
	for _, cell := range q.cells {
		name, _, _ := strings.Cut(strings.ToLower(cell), "[")
		names = append(names, strings.TrimSpace(name))
	}
	return names
}

func (q queryLine) isHeader() bool {
	names := q.headings()
	return (slices.Contains(names, "name") || slices.Contains(names, "gpu_name")) && (len(names) == 1 || slices.ContainsFunc(q.cells, queryField.MatchString))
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

func (s *source) readQuery() {
	var header []string
	uuids := map[string]bool{}
	indexes := map[string]map[string]bool{} // of the GPUs of each host's last node
	for number, line := range lines(s.File) {
		q := splitQuery(line)
		switch {
		case q.isHeader():
			header = q.headings()
			delete(indexes, q.host)
			continue
		case q.filled() == 0 || header == nil && !slices.ContainsFunc(q.cells, product.MatchString): // blank, or a title
			continue
		case header == nil && q.filled() > 1:
			s.Refuse(number, "this looks like nvidia-smi's output, but has no header line to say what its columns are", smiFix)
		case header == nil:
			header = []string{"name"}
		}
		row, card := q.read(s.File, number, header)
		index, uuid := row.get("index"), row.get("uuid", "gpu_uuid")
		repeated := index != "" && indexes[q.host][index]
		if uuid != "" && uuids[uuid] || uuid == "" && repeated && row.get("timestamp") != "" { // --loop prints each GPU many times
			continue
		}
		// Several machines' output may be joined: each starts with its header, or counts its GPUs from 0 again.
		if indexes[q.host] == nil || repeated {
			indexes[q.host] = map[string]bool{}
			s.add(Node{Name: q.host, Line: number})
		}
		uuids[uuid] = true
		indexes[q.host][index] = true
		node := s.named(q.host)
		node.GPUs = add(node.GPUs, card)
	}
	if len(s.nodes) == 0 {
		s.Refuse(0, "there is no GPU under the header", smiFix)
	}
}

func (q queryLine) read(file *input.File, number int, header []string) (record, GPUs) {
	row := newRow(file, number, header, q.cells)
	maps.DeleteFunc(row.fields, func(_, cell string) bool { return strings.HasPrefix(cell, "[") || cell == "N/A" })
	card := newGPUs(row.get("name", "gpu_name"), 1)
	surplus := strings.Join(q.cells[min(len(q.cells), len(header)):], "")
	if card.Name == "" || surplus != "" || len(q.cells) < min(2, len(header)) {
		row.refuse(fmt.Sprintf("this is not a GPU's row of %d values: %s", len(header), input.Quote(strings.Join(q.cells, ", "))), smiFix)
	}
	card.Memory = readMemory(row.cell("memory.total"))
	if strings.EqualFold(row.get("mig.mode.current"), "Enabled") {
		card.Form = SplitCard
	}
	return row, card
}

// readMemory reads an amount such as "81559 MiB" or "24GB". One with no unit is in MiB.
func readMemory(v input.Value) units.Bytes {
	text := v.Text("")
	figure := strings.TrimRight(text, "KMGTiBkmgtIb ")
	unit := memoryOf("1" + strings.TrimSpace(text[len(figure):]))
	return units.Bytes(v.WithText(figure).Float(0, 0, 1e8)) * unit
}
