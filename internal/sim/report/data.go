package report

import (
	"cmp"
	"math"
	"slices"

	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/units"
)

// These keep the page small whatever the size of the schedule.
const (
	buckets   = 240
	quantiles = 400
	maxBlocks = 20_000
)

// runData is what the page's script reads. Times are seconds from the first arrival.
type runData struct {
	Label    string     `json:"label"`
	Makespan float64    `json:"makespan"`
	JCTs     []float64  `json:"jcts"`  // evenly spaced quantiles
	Queue    []float64  `json:"queue"` // mean jobs waiting, in each equal part of the makespan
	Types    []typeData `json:"types"`
	Timeline timeline   `json:"timeline,omitzero"`
}

type typeData struct {
	Name string    `json:"name"`
	GPUs int       `json:"gpus"`
	Use  []float64 `json:"use"` // like Queue
}

// timeline has a lane for each GPU, with those of a type together.
type timeline struct {
	Jobs  []string `json:"jobs"`
	Plans []string `json:"plans"`
	Nodes []string `json:"nodes"`
	// Each block is start, end, first lane, lanes, job, plan, node, and the GPUs of the whole gang.
	Blocks [][8]float64 `json:"blocks"`
	// Until is the makespan, or where the blocks were cut off.
	Until float64 `json:"until"`
	// Shortest is the length up to which stints are left out.
	Shortest units.Seconds `json:"shortest"`
}

func rounded[T ~float64](x T) float64 { return math.Round(float64(x)*100) / 100 }

// series averages something over equal parts of a span of time.
type series struct {
	from, width units.Seconds
	means       []float64
}

func (s series) add(start, end units.Seconds, amount float64) {
	a, b := float64((start-s.from)/s.width), float64((end-s.from)/s.width)
	for i := int(a); i < buckets && float64(i) < b; i++ {
		s.means[i] += amount * (min(b, float64(i+1)) - max(a, float64(i)))
	}
}

func (s series) values() []float64 {
	for i, mean := range s.means {
		s.means[i] = max(0, rounded(mean))
	}
	return s.means
}

func chartData(run Run) runData {
	schedule := run.Schedule
	c := schedule.Scenario.Cluster
	ends := schedule.Ends()
	first, _ := schedule.Scenario.Arrivals()
	makespan := max(slices.Max(ends)-first, 0.01)
	newSeries := func() series { return series{first, makespan / buckets, make([]float64, buckets)} }

	queue := newSeries()
	use := make([]series, len(c.Types))
	for kind := range use {
		use[kind] = newSeries()
	}
	jcts := make([]float64, len(ends))
	for i, job := range schedule.Scenario.Jobs {
		jcts[i] = rounded(ends[i] - job.Submit)
	}
	for from, until := range schedule.Waits() {
		queue.add(from, until, 1)
	}
	data := runData{Label: run.Label, Makespan: rounded(makespan), JCTs: thinned(jcts), Queue: queue.values(), Types: []typeData{}}
	if schedule.Unplaced {
		return data
	}
	for _, stint := range schedule.Stints {
		for _, share := range stint.Shares {
			use[c.Nodes[share.Node].Type].add(stint.Start, stint.End, float64(share.GPUs))
		}
	}
	data.Timeline = newTimeline(schedule, first)
	for kind, gpus := range c.Capacity() {
		data.Types = append(data.Types, typeData{c.Types[kind].Name, gpus, use[kind].values()})
	}
	return data
}

func thinned(values []float64) []float64 {
	slices.Sort(values)
	kept := make([]float64, min(len(values), quantiles))
	for i := range kept {
		kept[i] = values[(i+1)*len(values)/len(kept)-1]
	}
	return kept
}

func newTimeline(schedule *sim.Schedule, first units.Seconds) timeline {
	c := schedule.Scenario.Cluster
	t := timeline{Shortest: shortestDrawn(schedule.Stints)}
	nextLane := make([]int, len(c.Types))
	for kind, gpus := range c.Capacity()[:len(c.Types)-1] {
		nextLane[kind+1] = nextLane[kind] + gpus
	}
	firstLane := make([]int, len(c.Nodes))
	for n, node := range c.Nodes {
		firstLane[n] = nextLane[node.Type]
		t.Nodes = append(t.Nodes, node.Name)
		nextLane[node.Type] += node.GPUs
	}
	freeAt := make([]units.Seconds, c.GPUs())
	plans, jobs := map[string]int{}, map[int]int{} // their places in the lists
	for _, stint := range schedule.Stints {
		if len(t.Blocks) >= maxBlocks && t.Shortest == 0 {
			t.Until = rounded(stint.Start - first)
			break
		}
		t.Until = max(t.Until, rounded(stint.End-first))
		if t.Shortest > 0 && stint.End-stint.Start <= t.Shortest {
			continue
		}
		if _, known := jobs[stint.Job]; !known {
			jobs[stint.Job] = len(t.Jobs)
			t.Jobs = append(t.Jobs, schedule.Scenario.Jobs[stint.Job].Name)
		}
		if _, known := plans[stint.Plan]; !known {
			plans[stint.Plan] = len(t.Plans)
			t.Plans = append(t.Plans, stint.Plan)
		}
		for _, share := range stint.Shares {
			for _, run := range takeLanes(freeAt, firstLane[share.Node], share.GPUs, stint) {
				t.Blocks = append(t.Blocks, [8]float64{
					rounded(stint.Start - first), rounded(stint.End - first), float64(run[0]), float64(run[1]),
					float64(jobs[stint.Job]), float64(plans[stint.Plan]), float64(share.Node), float64(stint.GPUs()),
				})
			}
		}
	}
	return t
}

// shortestDrawn leaves out the shortest stints if there are too many, unless they are most of the picture.
func shortestDrawn(stints []sim.Stint) units.Seconds {
	length := func(s sim.Stint) units.Seconds { return s.End - s.Start }
	var blocks int
	var shortest, drawn, all units.Seconds
	for _, stint := range slices.SortedFunc(slices.Values(stints), func(a, b sim.Stint) int { return cmp.Compare(length(b), length(a)) }) {
		all += length(stint) * units.Seconds(stint.GPUs())
		blocks += len(stint.Shares)
		if blocks <= maxBlocks {
			drawn = all
		} else {
			shortest = max(shortest, length(stint))
		}
	}
	if drawn < all*2/3 {
		return 0
	}
	return shortest
}

// takeLanes books the first free lanes from one on, and returns them as runs of first lane and count.
func takeLanes(freeAt []units.Seconds, lane, count int, stint sim.Stint) (runs [][2]int) {
	for ; count > 0 && lane < len(freeAt); lane++ {
		if freeAt[lane] > stint.Start {
			continue
		}
		freeAt[lane] = stint.End
		count--
		if last := len(runs) - 1; last >= 0 && runs[last][0]+runs[last][1] == lane {
			runs[last][1]++
		} else {
			runs = append(runs, [2]int{lane, 1})
		}
	}
	return runs
}
