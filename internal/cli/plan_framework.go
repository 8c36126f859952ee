package cli

import (
	"errors"
	"fmt"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/plan/export"
)

func frameworkNames() (names []string) {
	for _, f := range export.Frameworks {
		names = append(names, f.Name)
	}
	return names
}

// chooseFramework limits the question to what the framework can run.
func (f *planFlags) chooseFramework(p *planning) error {
	switch {
	case f.framework == "" && f.out != "":
		return errors.New("--out is for a framework's settings; give --framework too")
	case f.framework == "":
		return nil
	case p.Cells:
		return errors.New("a Cell's stages may each have their own DP and TP, which no framework can run; leave out --search or --framework")
	}
	if err := oneOf("framework", f.framework, frameworkNames()...); err != nil {
		return err
	}
	p.framework = &export.Frameworks[slices.Index(frameworkNames(), f.framework)]
	if f.framework == plan.Motley.Name {
		p.Search = p.own
	} else {
		p.Stack, p.Workload.Autocast = &p.framework.Stack, p.framework.Autocast
		if f.gradPrecision == "" || p.framework.Autocast { // whose gradients are in 32 bits already
			p.Workload.FP32Gradients = p.framework.FP32Gradients
		}
	}
	usable := p.cluster.Only(func(gpu cluster.GPU) bool { return p.Stack.Lacks(&p.Workload, gpu) == "" })
	for _, gpu := range p.cluster.Types {
		if lack := p.Stack.Lacks(&p.Workload, gpu); len(usable.Nodes) == 0 {
			return fmt.Errorf("--framework %s does not cover %s; choose another --precision or --framework", f.framework, lack)
		} else if lack != "" {
			f.note("Note: %s is left out, as --framework %s does not cover %s.", gpu.Name, f.framework, lack)
		}
	}
	if len(usable.Nodes) < len(p.cluster.Nodes) {
		f.note("Another --precision may use them all.")
	}
	p.cluster = usable
	return nil
}

// ownSearch returns the question as Motley's package would run it. Unless a precision is given, it is fp16 where no GPU has bf16.
func (p *planning) ownSearch(precisionGiven bool) plan.Search {
	own := plan.Search{Workload: p.Workload, Stack: &plan.Motley, Profile: p.Profile}
	own.Workload.Package = true
	if !precisionGiven && !slices.ContainsFunc(p.cluster.Types, cluster.GPU.BF16) {
		own.Workload.FP16 = true
	}
	return own
}

// What the ranking says of whether Motley itself runs a plan, if not "no". A slower one's figures are for another framework.
const runsIt, runsSlower = "yes", "slower"

// rank searches on exactly this many GPUs, or on any number for 0, and notes which plans Motley itself runs.
// Unless a framework is named, Motley's own best plans get rows too, with the figures for its package.
func (p *planning) rank(gpus int) (result plan.Result, bestThatRuns *plan.Candidate) {
	search := func(s plan.Search) plan.Result {
		if gpus > 0 {
			return s.Splits(p.cluster, gpus)
		}
		return s.Scaling(p.cluster)
	}
	result = search(p.Search)
	if p.Stack == &plan.Motley {
		return result, nil
	}
	for i, c := range result.Plans {
		own, runs := p.own.Runs(p.cluster, c)
		switch {
		case !runs:
		case p.framework != nil:
			p.marks[planKey(c)] = runsIt
		case p.Cells:
			result.Plans[i], p.marks[planKey(own)] = own, runsIt
		default:
			p.marks[planKey(c)] = runsSlower
		}
	}
	if p.framework != nil || p.Cells {
		return result, nil
	}
	own := search(p.own).Plans
	if len(own) == 0 {
		return result, nil
	}
	for _, c := range own {
		p.marks[planKey(c)] = runsIt
	}
	return result.With(own, gpus > 0), &own[0]
}

// worthwhile leaves out the plans that a part of their GPUs beats. Only another of Motley's own can beat one of those.
func (p *planning) worthwhile() []plan.Candidate {
	own := slices.DeleteFunc(slices.Clone(p.Plans), func(c plan.Candidate) bool { return p.framework != nil || !p.runs(c) })
	kept := slices.Concat(plan.Worthwhile(p.Plans), plan.Worthwhile(own))
	return slices.DeleteFunc(p.Plans, func(c plan.Candidate) bool {
		return !slices.ContainsFunc(kept, func(other plan.Candidate) bool { return planKey(other) == planKey(c) })
	})
}

// listBestThatRuns gives that plan a row, even if a faster one takes the same GPUs or fewer.
func (p *planning) listBestThatRuns() {
	best := p.bestThatRuns
	if best != nil && !slices.ContainsFunc(p.Plans, func(c plan.Candidate) bool { return planKey(c) == planKey(*best) }) {
		at, _ := slices.BinarySearchFunc(p.Plans, *best, plan.Faster)
		p.Plans = slices.Insert(p.Plans, at, *best)
	}
}

func planKey(c plan.Candidate) string {
	return fmt.Sprint(c.Hardware, c.Hardware.Layout(), c.Plan, float64(c.Step))
}

func (p *planning) runs(c plan.Candidate) bool {
	return p.Stack == &plan.Motley || p.marks[planKey(c)] == runsIt
}

// explain breaks down a plan's prediction.
func (p *planning) explain(c plan.Candidate) cost.Breakdown {
	w := p.Workload
	if p.runs(c) && p.framework == nil {
		w = p.own.Workload
	}
	return cost.NewPredictor(w, p.Profile).Explain(c.Hardware, c.Plan)
}

func writeSettings(dir string, files []export.File) error {
	if dir == "" {
		return nil
	}
	texts := map[string]string{}
	for _, file := range files {
		texts[file.Name] = file.Text
	}
	return writeFolder(dir, texts)
}
