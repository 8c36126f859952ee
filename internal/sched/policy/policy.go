// Package policy names the scheduling policies.
package policy

import (
	"fmt"
	"maps"
	"slices"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/fifo"
	"github.com/motley-scheduler/motley/internal/sched/policy/motley"
)

// Default is the policy used where none is named.
const Default = "motley"

var constructors = map[string]func() sched.Policy{
	"fifo":   func() sched.Policy { return fifo.Policy{} },
	"motley": func() sched.Policy { return new(motley.Policy) },
}

// Names lists the policies in alphabetical order.
func Names() []string { return slices.Sorted(maps.Keys(constructors)) }

// New returns a fresh instance of the named policy.
func New(name string) (sched.Policy, error) {
	construct, ok := constructors[name]
	if !ok {
		return nil, fmt.Errorf("unknown policy %s; %s", input.Quote(name), input.Suggest(name, Names()))
	}
	return construct(), nil
}
