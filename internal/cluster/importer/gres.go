package importer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// parseGRES returns the GPUs in a list of Slurm's generic resources, such as "gpu:a100:4(S:0-1),mps:400,gpu:2".
// It also reads TRES, such as "cpu=8,gres/gpu=3,gres/gpu:a100=2", where the untyped count is the total.
func parseGRES(list string) ([]GPUs, error) {
	var found []GPUs
	total := 0
	for _, item := range splitOutside(list, '(', ')') {
		item, _, _ = strings.Cut(strings.TrimSpace(item), "(")
		item = strings.TrimPrefix(strings.TrimPrefix(item, "gres/"), "gres:")
		fields := strings.Split(strings.Replace(strings.TrimSuffix(item, ":"), "=", ":", 1), ":")
		if !strings.EqualFold(fields[0], "gpu") {
			continue
		}
		fields = slices.DeleteFunc(fields[1:], func(field string) bool { return strings.EqualFold(field, "no_consume") })
		gpus := GPUs{Count: 1}
		if last := len(fields) - 1; last >= 0 && isDigits(fields[last]) {
			gpus.Count = countOf(fields[last])
			fields = fields[:last]
		}
		if len(fields) > 1 || gpus.Count > cluster.MaxGPUsPerNode || len(found) > mostKinds {
			return nil, fmt.Errorf("%s is not gpu:TYPE:COUNT, with at most %d GPUs", input.Quote(item), cluster.MaxGPUsPerNode)
		}
		if len(fields) == 1 {
			gpus.Name, gpus.Form = fields[0], formOf(fields[0])
		} else if strings.Contains(item, "=") {
			total += gpus.Count
			continue
		}
		found = add(found, gpus)
	}
	for _, typed := range found {
		total -= typed.Count
	}
	return add(found, GPUs{Count: total}), nil
}

func isDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }

// markInUse counts used GPUs against those of their type. Those of no type go to whichever has some free.
func markInUse(gpus, used []GPUs) {
	for _, use := range used {
		for i := range gpus {
			if use.Name == "" || strings.EqualFold(use.Name, gpus[i].Name) {
				taken := min(use.Count, gpus[i].Count-gpus[i].InUse)
				gpus[i].InUse += taken
				use.Count -= taken
			}
		}
	}
}

// unusableStates are Slurm's node states and flags in which no job can start, long and short.
var unusableStates = []string{
	"down", "drain", "drained", "draining", "drng", "fail", "failing", "failg", "future", "futr", "inval", "invalid", "invalid_reg",
	"maint", "maintenance", "not_responding", "no_respond", "error", "err",
}

// unusableState returns a state such as "IDLE+DRAIN" or "idle*", in lower case, if no job can start in it.
func unusableState(state string) string {
	state = strings.ToLower(state)
	for part := range strings.SplitSeq(state, "+") {
		if strings.ContainsAny(part, "*$") || slices.Contains(unusableStates, strings.TrimRight(part, stateMarks)) {
			return state
		}
	}
	return ""
}

// stateMarks may follow a state: "*" is a node that does not respond, and "$" one in maintenance.
const stateMarks = "*~#!%$@^-+"

// listOf splits a list of features or partitions.
func listOf(text string) []string {
	if text == "(null)" || text == "N/A" {
		return nil
	}
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
}
