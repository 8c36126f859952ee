package scenario

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/plan/cost"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// speeds is all the ways in which one model can run.
type speeds struct {
	options []sched.Option // those that the cluster can hold
	fastest units.Seconds
	menus   map[int]*sched.Menu // by fixed size; 0 for elastic jobs
}

func (s *speeds) menu(gpus int) *sched.Menu {
	if s.menus == nil {
		s.menus = map[int]*sched.Menu{0: sched.NewMenu(s.options)}
	}
	if s.menus[gpus] == nil {
		s.menus[gpus] = s.menus[0].Only(func(o *sched.Option) bool { return o.Layout.GPUs() == gpus })
	}
	return s.menus[gpus]
}

// planNamed returns the table's spelling of a plan's label, if only the letter case differs.
func (s *speeds) planNamed(label string) string {
	spelt := label
	for i := 0; i < len(s.options) && label != ""; i++ {
		if own := s.options[i].Plan; own == label {
			return own
		} else if strings.EqualFold(own, label) {
			spelt = own
		}
	}
	return spelt
}

// speedTable has the models of speeds.csv, and asks the planner about any other.
type speedTable struct {
	cluster *cluster.Cluster
	source  Source
	planner plan.OptionSet
	models  map[string]*speeds
	planned map[string]*speeds
}

func (t *speedTable) read(file *input.File) error {
	lineOf, empty := map[string]int{}, sched.NewLedger(t.cluster)
	for row := range file.Rows([]string{"model", "gpu_type", "gpus", "layout", "plan", "step_s"}, []string{"cpus", "host_memory_gib"}) {
		name, kind := row.Get("model").Required("bert").Text(""), row.Get("gpu_type").Required("a100").Text("")
		option := sched.Option{
			Type:   typeFor(t.cluster, kind),
			Layout: readLayout(row),
			Plan:   row.Get("plan").Required("dp").Text(""),
			Step:   units.Seconds(row.Get("step_s").Required("0.5").Float(1, minStep, maxTime)),
			PerGPU: cluster.ReadHost(row.Get),
		}
		key := fmt.Sprintf("%q", []string{name, strings.ToLower(kind), option.Layout.String(), option.Plan})
		if first, repeated := lineOf[key]; repeated {
			file.Refuse(row.Line, fmt.Sprintf("line %d already gives this model, type, layout and plan", first), "keep one, or give each its own plan label")
		}
		lineOf[key] = row.Line
		if t.models[name] == nil {
			t.models[name] = &speeds{fastest: option.Step}
		}
		m := t.models[name]
		m.fastest = min(m.fastest, option.Step)
		// A table of speeds may cover more types and sizes than this cluster has.
		if option.Type >= 0 && file.Err() == nil && empty.CanPlace(&option) {
			m.options = append(m.options, option)
		}
	}
	if len(t.models) == 0 {
		file.Refuse(0, "there are no speeds", "add a row for each way in which a model can run")
	}
	return file.Err()
}

func readLayout(row input.Row) cluster.Layout {
	cell := row.Get("layout").Required("4+4")
	var layout cluster.Layout
	for part := range strings.SplitSeq(cell.Text(""), "+") {
		gpus, err := strconv.Atoi(strings.TrimSpace(part))
		if err != nil || gpus < 1 || gpus > cluster.MaxGPUsPerNode {
			cell.Refuse("layout is "+input.Quote(cell.Text("")), "write the GPUs on each node, such as 4+2+2")
			return nil
		}
		layout = append(layout, gpus)
	}
	layout.Sort()
	if gpus := row.Get("gpus").Required("8").Int(0, 1, cluster.MaxGPUs); gpus != layout.GPUs() {
		cell.Refuse(fmt.Sprintf("the layout has %d GPUs but gpus is %d", layout.GPUs(), gpus), "make them agree")
	}
	return layout
}

// find returns the speeds for a row of jobs.csv, or refuses the row and returns nil.
func (t *speedTable) find(row input.Row) *speeds {
	cell := row.Get("model").Required("bert")
	name := cell.Text("")
	if listed := t.models[name]; listed != nil {
		return listed
	}
	// Asking for a batch keeps a misspelt label from being looked up as a real model.
	batch := row.Get("global_batch").Int(0, 1, cost.MaxGlobalBatch)
	if batch == 0 {
		fix := "for the planner to predict a real model, give the job a global_batch"
		if len(t.models) > 0 {
			fix = input.Suggest(name, slices.Sorted(maps.Keys(t.models))) + " (" + fix + ")"
		}
		cell.Refuse("speeds.csv has no model "+input.Quote(name), fix)
		return nil
	}
	seqLen := row.Get("seq_len").Int(0, 1, model.MaxSeqLen)
	key := fmt.Sprint(name, " ", batch, " ", seqLen)
	if t.planned[key] == nil {
		if t.planned == nil {
			t.planned = map[string]*speeds{}
		}
		t.planned[key] = t.plan(cell, seqLen, batch)
	}
	return t.planned[key]
}

func (t *speedTable) plan(cell input.Value, seqLen, batch int) *speeds {
	m, err := t.source.Model(cell.Text(""))
	if err != nil {
		cell.Refuse(err.Error(), "or list the model in speeds.csv")
		return nil
	}
	if unknown := slices.IndexFunc(t.cluster.Types, func(g cluster.GPU) bool { return !g.HasFigures() }); unknown >= 0 {
		name := t.cluster.Types[unknown].Name
		cell.Refuse("the planner does not know the cluster's GPU "+input.Quote(name), cluster.Builtin().Suggest(name))
		return nil
	}
	if seqLen > m.LongestSeqLen() {
		cell.Refuse(fmt.Sprintf("%s has only %d positions", m.Name, m.LongestSeqLen()), "lower seq_len")
		return nil
	}
	empty := sched.NewLedger(t.cluster)
	options := plan.Options(cost.Workload{Model: m, SeqLen: cmp.Or(seqLen, m.DefaultSeqLen()), GlobalBatch: batch}, t.cluster, t.planner)
	s := &speeds{options: slices.DeleteFunc(options, func(o sched.Option) bool { return !empty.CanPlace(&o) })}
	if len(s.options) == 0 {
		cell.Refuse("no plan for "+m.Name+" fits this cluster", "see what would with motley plan")
		return nil
	}
	s.fastest = s.menu(0).Options[0].Step
	return s
}
