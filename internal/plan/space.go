package plan

import (
	"cmp"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/cost"
)

const (
	// shortestSlice is the fewest tokens of a sequence that context parallelism leaves on a GPU.
	shortestSlice = 2048
	// usualCPUs is the CPUs beside each GPU on a node that does not state them.
	usualCPUs = 8
)

// Common reports whether most frameworks can run a plan: a pipeline shards at most the optimiser.
func Common(p cost.Plan) bool { return p.PP == 1 || p.ZeRO <= 1 }

// splits lists the degrees, ZeRO levels and offloading that may run on this hardware.
func (s *searcher) splits(h cost.Hardware) []cost.Plan {
	var plans []cost.Plan
	for _, pp := range cost.Divisors(h.GPUs(), s.mostStages) {
		plans = append(plans, s.splitsOver(h, pp, false)...)
	}
	return plans
}

// splitsOver is splits for a given number of stages. TP divides the heads and stays in a node, and
// DP divides the batch unless shares are uneven.
func (s *searcher) splitsOver(h cost.Hardware, pp int, uneven bool) []cost.Plan {
	w, width := &s.Workload, h.GPUs()/pp
	var plans []cost.Plan
	for _, tp := range cost.Divisors(width, h.Nodes[0].GPUs) {
		if !w.Model.Shape.Splits(tp) || slices.ContainsFunc(h.Nodes, func(n cost.Nodes) bool { return n.GPUs%tp != 0 }) {
			continue
		}
		for cp := 1; width%(tp*cp) == 0 && (cp == 1 || !uneven && s.splitsSequence(cp)); cp *= 2 {
			p := cost.Plan{DP: width / tp / cp, TP: tp, PP: pp, CP: cp, SeqParallel: tp > 1 && w.SeqLen/cp%tp == 0, Uneven: uneven}
			if p.DP <= w.GlobalBatch && (uneven || w.GlobalBatch%p.DP == 0) {
				plans = s.appendShardings(plans, h, p)
			}
		}
	}
	return plans
}

// splitsSequence reports whether context parallelism of this degree applies. It deals out the sequence in twice as many pieces.
func (s *searcher) splitsSequence(cp int) bool {
	w := &s.Workload
	return w.SeqLen%(2*cp) == 0 && w.SeqLen/cp >= shortestSlice && w.Model.Shape.Delta.KeyHeads == 0
}

// appendShardings adds a plan under each degree of expert parallelism and each ZeRO level, with and without offloading.
func (s *searcher) appendShardings(plans []cost.Plan, h cost.Hardware, p cost.Plan) []cost.Plan {
	experts := max(1, s.Workload.Model.Shape.Experts.Count)
	for _, p.EP = range cost.Divisors(experts, p.DP) {
		for p.ZeRO = 0; p.ZeRO <= 3 && p.DP%p.EP == 0; p.ZeRO++ {
			if p.Uneven && (p.ZeRO > 1 || p.EP > 1) { // collectives in every pass keep the replicas in step
				break
			}
			p.OffloadCPUs = 0
			if (p.ZeRO == 0 || p.DP*p.CP > 1) && s.allows(p) {
				plans = append(plans, p)
			}
			p.OffloadCPUs = s.cpus(h)
			if p.ZeRO >= 2 && p.PP*p.TP*p.CP == 1 && h.Nodes[0].GPU.Name != cluster.CPU && s.allows(p) {
				plans = append(plans, p)
			}
		}
	}
	return plans
}

// cpus is how many CPUs each GPU has to offload to.
func (s *searcher) cpus(h cost.Hardware) int {
	const mostUseful = 32
	cpus := cmp.Or(s.offloadCPUs, mostUseful)
	for _, n := range h.Nodes {
		cpus = min(cpus, max(1, cmp.Or(n.Host.CPUs, cmp.Or(s.offloadCPUs, usualCPUs)*n.GPUs)/n.GPUs))
	}
	return cpus
}
