package cost

import (
	"slices"
	"strconv"
	"strings"
)

const programLabel = "program"

// shardingNames has the first word of a label, by ZeRO level.
var shardingNames = []string{"ddp", "zero1", "zero2", "fsdp"}

// String returns the plan's label, such as fsdp-tp2-recompute-mb4. It leaves out what is not used, and DP, which takes
// the GPUs that are left. Labels are stored, so the words and their order never change.
func (p Plan) String() string {
	if p.Program {
		return programLabel
	}
	label := shardingNames[p.ZeRO]
	add := func(used bool, word string) {
		if used {
			label += "-" + word
		}
	}
	degree := func(word string, n int) { add(n > 1, word+strconv.Itoa(n)) }
	if p.Uniform() {
		degree("tp", p.TP)
	} else {
		var dps, tps []string
		for _, s := range p.Stages {
			dps, tps = append(dps, strconv.Itoa(s.DP)), append(tps, strconv.Itoa(s.TP))
		}
		label += "-dp" + strings.Join(dps, "/") + "-tp" + strings.Join(tps, "/")
	}
	add(p.SeqParallel, "sp")
	degree("pp", p.PP)
	degree("chunks", p.Chunks)
	degree("cp", p.CP)
	degree("ep", p.EP)
	add(p.OffloadCPUs == 1, "offload")
	degree("offload", p.OffloadCPUs)
	add(p.Recompute == Selective, "selective")
	add(p.Recompute == Full, "recompute")
	add(p.MicroBatch > 0 && !p.OwnPasses, "mb"+strconv.Itoa(p.MicroBatch))
	add(p.Uneven, "uneven")
	degree("grow", p.Growth)
	return label
}

// ParseLabel returns the plan that a label names on this many GPUs. If the label has no mb, its MicroBatch is 0.
// For text that is no label, ok is false and the plan has the words that were understood.
func ParseLabel(label string, gpus int) (p Plan, ok bool) {
	const largest = MaxGlobalBatch
	words := strings.Split(label, "-")
	p = Plan{TP: 1, PP: 1, CP: 1, EP: 1, Chunks: 1, ZeRO: max(0, slices.Index(shardingNames, words[0])), Program: words[0] == programLabel}
	numbers := map[string]*int{
		"tp": &p.TP, "pp": &p.PP, "chunks": &p.Chunks, "cp": &p.CP, "ep": &p.EP, "offload": &p.OffloadCPUs, "mb": &p.MicroBatch, "grow": &p.Growth,
	}
	for _, word := range words[1:] {
		name := strings.TrimRight(word, "0123456789")
		if field := numbers[name]; field != nil {
			n, _ := strconv.Atoi(word[len(name):]) // the comparison at the end catches a bad one
			*field = min(max(n, 1), largest)
		}
	}
	p.SeqParallel = slices.Contains(words, "sp")
	p.Uneven = slices.Contains(words, "uneven")
	if slices.Contains(words, "selective") {
		p.Recompute = Selective
	} else if slices.Contains(words, "recompute") {
		p.Recompute = Full
	}
	p.OwnPasses = p.MicroBatch == 0
	p.DP = max(1, gpus/p.TP/p.PP/p.CP)
	return p, p.String() == label
}
