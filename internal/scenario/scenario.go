// Package scenario reads a workload to simulate: a cluster, true speeds, and jobs.
package scenario

import (
	"embed"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

// Limits that keep times exact to the millisecond in a float64.
const (
	maxTime  = 1e11
	maxSteps = 1e15
	minStep  = 1e-9
)

// Scenario is the truth about a workload. Policies never see it.
type Scenario struct {
	Cluster *cluster.Cluster
	Quotas  sched.Quotas
	Jobs    []Job
}

// Job is one row of jobs.csv.
type Job struct {
	Name, Model string
	Batch       float64 // samples in a step; 1 if not stated
	Submit      units.Seconds
	Steps       float64
	Restart     units.Seconds
	// Menu has the true speed of every option that the job may use and the cluster can hold.
	Menu                  *sched.Menu
	Request               sched.Request
	Preemptible, Forkable bool
	sched.Terms
	// Alone is the job's time on the fastest row listed for its model.
	Alone units.Seconds
}

// Read reads cluster.csv, speeds.csv and jobs.csv through open.
func Read(open func(name string) (*input.File, error)) (*Scenario, error) {
	var files [3]*input.File
	for i, name := range [...]string{"cluster.csv", "speeds.csv", "jobs.csv"} {
		var err error
		if files[i], err = open(name); err != nil {
			return nil, err
		}
	}
	c, err := cluster.ReadLabelledCSV(files[0])
	if err != nil {
		return nil, err
	}
	models, err := readSpeeds(files[1], c)
	if err != nil {
		return nil, err
	}
	jobs, err := readJobs(files[2], c, models)
	if err != nil {
		return nil, err
	}
	return &Scenario{Cluster: c, Quotas: sched.NewQuotas(c), Jobs: jobs}, nil
}

//go:embed example/*.csv
var example embed.FS

// Example returns the built-in scenario, whose workload and speeds are made up.
func Example() (*Scenario, error) {
	return Read(func(name string) (*input.File, error) {
		text, err := example.ReadFile("example/" + name)
		return input.NewFile(name, string(text)), err
	})
}

// speeds is one model's rows of speeds.csv.
type speeds struct {
	options []sched.Option // those that the cluster can hold
	fastest units.Seconds
	menus   map[int]*sched.Menu // by fixed size; 0 for elastic jobs
}

func (s *speeds) menu(gpus int) *sched.Menu {
	if s.menus[gpus] == nil {
		s.menus[gpus] = sched.NewMenu(slices.DeleteFunc(slices.Clone(s.options), func(o sched.Option) bool {
			return gpus > 0 && o.Layout.GPUs() != gpus
		}))
	}
	return s.menus[gpus]
}

func readSpeeds(file *input.File, c *cluster.Cluster) (map[string]*speeds, error) {
	models, lineOf, empty := map[string]*speeds{}, map[[4]string]int{}, sched.NewLedger(c)
	for row := range file.Rows([]string{"model", "gpu_type", "gpus", "layout", "plan", "step_s"}, nil) {
		name, kind := row.Get("model").Required("bert").Text(""), row.Get("gpu_type").Required("a100").Text("")
		option := sched.Option{
			Type:   c.TypeNamed(kind),
			Layout: readLayout(row),
			Plan:   row.Get("plan").Required("dp").Text(""),
			Step:   units.Seconds(row.Get("step_s").Required("0.5").Float(1, minStep, maxTime)),
		}
		key := [...]string{name, strings.ToLower(kind), option.Layout.String(), option.Plan}
		if first, repeated := lineOf[key]; repeated {
			file.Refuse(row.Line, fmt.Sprintf("line %d already gives this model, type, layout and plan", first), "keep one of them")
		}
		lineOf[key] = row.Line
		if models[name] == nil {
			models[name] = &speeds{fastest: option.Step, menus: map[int]*sched.Menu{}}
		}
		model := models[name]
		model.fastest = min(model.fastest, option.Step)
		// A table of speeds may cover more types and sizes than this cluster has.
		if option.Type >= 0 && file.Err() == nil {
			if _, fits := empty.Find(&option); fits {
				model.options = append(model.options, option)
			}
		}
	}
	if len(models) == 0 {
		file.Refuse(0, "there are no speeds", "add a row for each way in which a model can run")
	}
	return models, file.Err()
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

func readJobs(file *input.File, c *cluster.Cluster, models map[string]*speeds) ([]Job, error) {
	var jobs []Job
	lineOf := map[string]int{}
	required := []string{"job", "submit_s", "model", "steps", "gpus"}
	for row := range file.Rows(required, []string{"restart_s", "gpu_type", "plan", "elastic", "preemptible", "forkable", "guaranteed", "deadline_s", "queue", "priority", "global_batch"}) {
		job := Job{
			Name:        row.Get("job").Required("j1").Text(""),
			Submit:      units.Seconds(row.Get("submit_s").Required("0").Float(0, 0, maxTime)),
			Steps:       row.Get("steps").Required("1000").Float(1, 0.001, maxSteps),
			Restart:     units.Seconds(row.Get("restart_s").Float(0, 0, maxTime)),
			Request:     readRequest(row, c),
			Preemptible: row.Get("preemptible").Bool(true),
		}
		if first, repeated := lineOf[job.Name]; repeated {
			file.Refuse(row.Line, fmt.Sprintf("the job %s is already on line %d", input.Quote(job.Name), first), "give each job its own name")
		}
		lineOf[job.Name] = row.Line

		name := row.Get("model").Required("bert").Text("")
		model := models[name]
		if model == nil {
			file.Refuse(row.Line, "speeds.csv has no model "+input.Quote(name), input.Suggest(name, slices.Sorted(maps.Keys(models))))
			break
		}
		job.Menu, job.Alone = model.menu(0), job.Restart+units.Seconds(job.Steps)*model.fastest
		if !row.Get("elastic").Bool(true) {
			job.Menu = model.menu(job.Request.GPUs)
		}
		checkPossible(file, row.Line, c, job, model.menu(0))
		job.Model, job.Batch, job.Forkable = name, readBatch(row), job.Preemptible && row.Get("forkable").Bool(true)
		job.Queue, job.Priority = row.Get("queue").Text(""), sched.ReadPriority(row.Get("priority"))
		job.Deadline = units.Seconds(row.Get("deadline_s").Float(0, 0, maxTime))
		if row.Get("guaranteed").Bool(false) && file.Err() == nil {
			job.Promise = job.Request.Fastest(c, job.Menu).Step
		}
		jobs = append(jobs, job)
	}
	if len(jobs) == 0 {
		file.Refuse(0, "there are no jobs", "add a row for each")
	}
	return jobs, file.Err()
}

var batchInLabel = regexp.MustCompile(`-b([1-9]\d{0,7})(-|$)`)

// readBatch falls back on a model label such as bert-b128, and then on 1.
func readBatch(row input.Row) float64 {
	batch := 1
	if found := batchInLabel.FindStringSubmatch(row.Get("model").Text("")); found != nil {
		batch, _ = strconv.Atoi(found[1]) // digits, by the pattern
	}
	return float64(row.Get("global_batch").Int(batch, 1, 1<<24))
}

func readRequest(row input.Row, c *cluster.Cluster) sched.Request {
	request := sched.Request{GPUs: row.Get("gpus").Required("1").Int(1, 1, cluster.MaxGPUs), Plan: row.Get("plan").Text("")}
	if cell := row.Get("gpu_type"); cell.Present() {
		if kind := c.TypeNamed(cell.Text("")); kind >= 0 {
			request.Type = c.Types[kind].Name
		} else {
			cell.Refuse("cluster.csv has no GPU type "+input.Quote(cell.Text("")), input.Suggest(cell.Text(""), c.TypeNames()))
		}
	}
	return request
}

// checkPossible refuses a job that would wait for ever under a policy that runs requests as given.
func checkPossible(file *input.File, line int, c *cluster.Cluster, job Job, all *sched.Menu) {
	match := slices.IndexFunc(job.Menu.Options, func(o sched.Option) bool { return job.Request.Matches(c, &o) })
	if match >= 0 {
		if job.Steps*float64(job.Menu.Options[len(job.Menu.Options)-1].Step) > maxTime {
			file.Refuse(line, "the job could run for over 3,000 years", "check its steps, and its model's step_s")
		}
		return
	}
	fix := "add a row to speeds.csv that this cluster can hold"
	if len(all.Options) > 0 {
		distance := func(o sched.Option) int {
			return max(o.Layout.GPUs()-job.Request.GPUs, job.Request.GPUs-o.Layout.GPUs())
		}
		nearest := slices.MinFunc(all.Options, func(a, b sched.Option) int { return distance(a) - distance(b) })
		fix = fmt.Sprintf("the nearest that can run is %d × %s with plan %s", nearest.Layout.GPUs(), c.Types[nearest.Type].Name, input.Quote(nearest.Plan))
	}
	file.Refuse(line, fmt.Sprintf("no row of speeds.csv both matches the request of job %s and fits the cluster", input.Quote(job.Name)), fix)
}

// Arrivals returns when the first and the last job are submitted.
func (s *Scenario) Arrivals() (first, last units.Seconds) {
	first = maxTime
	for _, job := range s.Jobs {
		first, last = min(first, job.Submit), max(last, job.Submit)
	}
	return first, last
}
