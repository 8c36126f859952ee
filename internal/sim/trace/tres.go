package trace

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/input"
)

// resources is what a cell of TRES or GRES says of a job.
type resources struct {
	gpus   float64
	types  string
	nodes  int
	perJob bool // of ReqGRES, which otherwise counts for each node
}

var gpuIndexes = regexp.MustCompile(`\([^)]*\)`)

// readResources reads "cpu=8,gres/gpu:a100=2,gres/gpu=2,node=1", or the older "gpu:a100:2".
func readResources(cell input.Value) (found resources) {
	if !stated(cell) {
		return found
	}
	text := strings.ToLower(cell.Text(""))
	if strings.Contains(text, "(") {
		text = gpuIndexes.ReplaceAllString(text, "")
	}
	if !strings.ContainsAny(text, "=:") && text != "gpu" {
		cell.Refuse("the job's resources are "+input.Quote(cell.Text("")), "write them as sacct does, such as cpu=8,gres/gpu=2")
	}
	var typed, untyped float64
	for item := range strings.SplitSeq(text, ",") {
		name, count, isTRES := strings.Cut(strings.TrimSpace(item), "=")
		if name == "node" {
			found.nodes = int(max(0, slurmCount(count)))
		}
		found.perJob = found.perJob || strings.HasPrefix(name, "per_job:")
		for _, prefix := range []string{"per_node:", "per_job:", "gres/", "gres:"} {
			name = strings.TrimPrefix(name, prefix)
		}
		// Some releases wrote the number that Slurm makes of the letters g, p and u.
		resource, kind, _ := strings.Cut(name, ":")
		if resource != "gpu" && resource != "7696487" {
			continue
		}
		if !isTRES {
			kind, count = splitGRES(kind)
		}
		switch gpus := slurmCount(count); {
		case gpus < 0:
			cell.Refuse("the job's GPUs are "+input.Quote(item), "write a count, as in gres/gpu=2")
		case kind == "":
			untyped += gpus
		case gpus > 0:
			typed += gpus
			found.types += "|" + kind
		}
	}
	// A GPU with a type is listed twice, with it and without.
	found.gpus = max(typed, untyped)
	return found
}

// splitGRES splits what follows "gpu:", which is a type, a count, both or neither.
func splitGRES(rest string) (kind, count string) {
	if kind, count, both := strings.Cut(rest, ":"); both {
		return kind, count
	}
	if slurmCount(rest) >= 0 {
		return "", rest
	}
	return rest, "1"
}

// slurmCount reads 8 or 1.50K, and returns -1 for anything else.
func slurmCount(text string) float64 {
	digits, scale := strings.TrimRight(text, "kK"), 1.0
	if digits != text {
		scale = 1024
	}
	x, err := strconv.ParseFloat(digits, 64)
	if err != nil || !startsWithDigit(digits) || x > 1e9 {
		return -1
	}
	return x * scale
}

var migProfile = regexp.MustCompile(`(^|[^a-z0-9])\dg[._]\d+gb`)
