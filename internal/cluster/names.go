package cluster

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/motley-scheduler/motley/internal/input"
)

// Names maps a site's names for its GPUs to the catalog's. It is the value of the flag --gpu-name.
type Names map[string]string

// Set adds pairs of the form "titan=rtx-3090,quadro=a40".
func (n *Names) Set(pairs string) error {
	for pair := range strings.SplitSeq(pairs, ",") {
		own, known, _ := strings.Cut(pair, "=")
		own, known = strings.TrimSpace(own), strings.TrimSpace(known)
		if own == "" || known == "" {
			return errors.New("write your site's name, then the catalog's, as in titan=rtx-3090")
		}
		if *n == nil {
			*n = Names{}
		}
		maps.DeleteFunc(*n, func(earlier, _ string) bool { return SameName(earlier, own) })
		(*n)[own] = known
	}
	return nil
}

// String returns the form that Set reads.
func (n *Names) String() string {
	var pairs []string
	for _, own := range slices.Sorted(maps.Keys(*n)) {
		pairs = append(pairs, own+"="+(*n)[own])
	}
	return strings.Join(pairs, ",")
}

// Type is what help shows after the flag.
func (*Names) Type() string { return "SITE=TYPE" }

// Of returns the catalog's name that a site's name is mapped to, and the name itself if there is none.
func (n Names) Of(name string) (known string, mapped bool) {
	for own, known := range n {
		if SameName(own, name) {
			return known, true
		}
	}
	return name, false
}

// Check refuses a mapping to a type that the catalog lacks.
func (n Names) Check(catalog Catalog) error {
	for _, own := range slices.Sorted(maps.Keys(n)) {
		if _, ok := catalog.Find(n[own]); !ok {
			return fmt.Errorf("--gpu-name maps %s to %s, which is not in the catalog; %s", input.Quote(own), input.Quote(n[own]), catalog.Suggest(n[own]))
		}
	}
	return nil
}

// Placeholders returns a type for each mapped name, so that a reader accepts the name and leaves it to Describe.
func (n Names) Placeholders() Catalog {
	var types Catalog
	for _, own := range slices.Sorted(maps.Keys(n)) {
		types = append(types, GPU{Name: own})
	}
	return types
}

// Aliased returns the types that names are mapped to, each with that name among its aliases.
func (n Names) Aliased(catalog Catalog) Catalog {
	var types Catalog
	for _, own := range slices.Sorted(maps.Keys(n)) {
		if gpu, ok := catalog.Find(n[own]); ok {
			types = append(types, gpu.AlsoCalled(own))
		}
	}
	return types
}

// Describe gives the catalog's figures to a cluster's types that are mapped, or known only by name.
func (n Names) Describe(c *Cluster, catalog Catalog) *Cluster {
	return c.retyped(func(own GPU) (GPU, bool) {
		name, mapped := n.Of(own.Name)
		gpu, known := catalog.Find(name)
		if !known || !mapped && (own.HasFigures() || own.Memory > 0) {
			return own, true
		}
		return gpu.AlsoCalled(own.Name), true
	})
}

// AlsoCalled returns the type with a site's name for it among its aliases, since the site's jobs ask for it by that name.
func (g GPU) AlsoCalled(name string) GPU {
	if name != "" && !g.Matches(name) {
		g.Aliases = append(slices.Clip(g.Aliases), name)
	}
	return g
}

// SameName reports whether two names differ only in letter case and punctuation.
func SameName(a, b string) bool { return slices.Equal(Words(a), Words(b)) }

// Words splits a name into its runs of letters and digits, in lower case.
func Words(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsNumber(r) })
}
