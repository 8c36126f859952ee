package cluster

// generations holds what all the cards of a generation have in common.
var generations = map[string]struct {
	vendor string
	noBF16 bool
}{
	"kepler":    {"nvidia", true},
	"maxwell":   {"nvidia", true},
	"pascal":    {"nvidia", true},
	"volta":     {"nvidia", true},
	"turing":    {"nvidia", true},
	"ampere":    {"nvidia", false},
	"ada":       {"nvidia", false},
	"hopper":    {"nvidia", false},
	"blackwell": {"nvidia", false},
	"vega":      {"amd", true},
	"rdna2":     {"amd", true},
	"rdna3":     {"amd", false},
	"cdna":      {"amd", false},
}

// brands maps a word that may be in a GPU's name to its vendor.
var brands = map[string]string{
	"nvidia": "nvidia", "tesla": "nvidia", "geforce": "nvidia", "quadro": "nvidia", "rtx": "nvidia", "gtx": "nvidia",
	"amd": "amd", "instinct": "amd", "radeon": "amd",
	"intel": "intel",
}

// BF16 reports whether the type computes in bfloat16. CPU slots and GPUs of unknown generation are taken to.
func (g GPU) BF16() bool { return !generations[g.generation()].noBF16 }

// Vendor returns "nvidia", "amd", "intel" or "cpu", or "" if neither the generation nor the name tells.
func (g GPU) Vendor() string {
	if g.Name == CPU {
		return CPU
	}
	if generation, ok := generations[g.generation()]; ok {
		return generation.vendor
	}
	for _, word := range Words(g.Name) {
		if vendor, ok := brands[word]; ok {
			return vendor
		}
	}
	return ""
}

// generation returns the stated generation, or else that of the catalog's type of this name.
func (g GPU) generation() string {
	if g.Generation != "" {
		return g.Generation
	}
	known, _ := Builtin().Find(g.Name)
	return known.Generation
}
