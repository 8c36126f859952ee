package trace

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	nodeSize = 8
	// usualLoad is how busy a cluster is made if the trace does not show how many GPUs it had.
	usualLoad = 0.8
	anyType   = "gpu"
)

// Cluster makes up a cluster that suits the trace, and says in a sentence how.
func (t *Trace) Cluster(names cluster.Names) (c *cluster.Cluster, how string, err error) {
	pools := map[string][]*Job{}
	for i := range t.Jobs {
		name, _, _ := strings.Cut(t.Jobs[i].Types, "|")
		name = cmp.Or(strings.ToLower(name), anyType)
		pools[name] = append(pools[name], &t.Jobs[i])
	}
	c = &cluster.Cluster{}
	recorded := t.HasStarts()
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		gpus := peakGPUs(pools[name], recorded)
		if !recorded {
			gpus = min(gpus, t.gpusForLoad(pools[name]))
		}
		nodes := (gpus + nodeSize - 1) / nodeSize
		if len(c.Nodes)+nodes > cluster.MaxNodes || len(pools) > cluster.MaxTypes {
			return nil, "", fmt.Errorf("%s needs a cluster past the limit of %d nodes or %d GPU types; give one with --cluster", t.File, cluster.MaxNodes, cluster.MaxTypes)
		}
		known, _ := names.Of(name)
		gpu, _ := cluster.Builtin().Find(known)
		gpu.Aliases = append([]string{gpu.Name}, gpu.Aliases...)
		gpu.Name = name
		for node := range nodes {
			c.Add(fmt.Sprintf("%s-%d", strings.Join(cluster.Words(name), "-"), node), gpu, min(gpus-node*nodeSize, nodeSize), cluster.DefaultNetwork)
		}
	}
	how = fmt.Sprintf("enough GPUs to be %.0f%% busy", 100*usualLoad)
	if recorded {
		how = "the most GPUs that the trace shows in use at once"
	}
	return c, fmt.Sprintf("No cluster was given, so one is made up, with %s, in nodes of up to %d. Give your own with --cluster.", how, nodeSize), nil
}

// gpusForLoad spreads the jobs' work over the time in which jobs arrive, or the longest job if that is longer.
func (t *Trace) gpusForLoad(jobs []*Job) int {
	span, work, largest := t.Jobs[len(t.Jobs)-1].Submit, 0.0, 0
	for _, job := range jobs {
		span = max(span, job.Run)
		work += float64(job.WholeGPUs()) * float64(job.Run)
		largest = max(largest, job.WholeGPUs())
	}
	return max(largest, int(math.Ceil(work/float64(span)/usualLoad)))
}

// peakGPUs returns the most that the jobs hold at once: as recorded, or if none waits.
func peakGPUs(jobs []*Job, recorded bool) (peak int) {
	type change struct {
		at   units.Seconds
		gpus int
	}
	changes := make([]change, 0, 2*len(jobs))
	for _, job := range jobs {
		start := job.Submit
		if recorded {
			start += job.Wait
		}
		changes = append(changes, change{start, job.WholeGPUs()}, change{start + job.Run, -job.WholeGPUs()})
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.at, b.at), a.gpus-b.gpus) })
	held := 0
	for _, c := range changes {
		held += c.gpus
		peak = max(peak, held)
	}
	return peak
}
