// Package job is a job's spec, what its workers report, and its life cycle.
package job

import (
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cost"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/model"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	maxSteps     = math.MaxInt32
	maxNameBytes = 63
	defaultGrace = 300
)

// Spec is what a user asked for. Its JSON form is stored.
type Spec struct {
	Name    string            `json:"name"`
	Command []string          `json:"command"`
	Dir     string            `json:"workdir"`
	Env     map[string]string `json:"env,omitempty"`

	Model  *model.Model `json:"model,omitempty"`
	SeqLen int          `json:"seq_len,omitempty"`
	Batch  int          `json:"batch,omitempty"`
	Steps  int          `json:"steps,omitempty"`

	MinGPUs    int             `json:"min_gpus"`
	MaxGPUs    int             `json:"max_gpus"`
	GPUTypes   []string        `json:"gpu_types,omitempty"`
	Strategies []plan.Strategy `json:"plans,omitempty"`

	PerGPU cluster.Host `json:"per_gpu,omitzero"`

	Queue      string         `json:"queue,omitempty"`
	Priority   sched.Priority `json:"priority,omitempty"`
	Guaranteed bool           `json:"guaranteed,omitempty"`
	Deadline   units.Seconds  `json:"deadline_s,omitempty"` // from its arrival
	TargetLoss float64        `json:"target_loss,omitempty"`

	// Resumable is nil where the spec leaves it to be found out.
	Resumable  *bool         `json:"resumable,omitempty"`
	Grace      units.Seconds `json:"grace_s"`
	StartAfter units.Seconds `json:"start_after_s,omitempty"`

	// Places has the line of each field, for refusals that come after reading.
	Places map[string]input.Place `json:"-"`
}

var specFields = []string{
	"version", "name", "command", "workdir", "env", "model", "seq_len", "batch", "steps",
	"gpus", "gpu_types", "plans", "resumable", "grace", "start_after",
	"cpus", "host_memory_gib", "queue", "priority", "guaranteed", "deadline", "target_loss",
}

// ReadSpec reads a job file. resolve makes a path in it absolute, and loadModel finds the model that it names.
func ReadSpec(file *input.File, resolve func(path string) string, loadModel func(name string) (model.Model, error)) (*Spec, error) {
	f := file.YAML().Fields(specFields...)
	f.Get("version").Version(1)
	s := &Spec{
		Command:    readCommand(f.Get("command").Required("python train.py")),
		Name:       readName(f.Get("name"), file.Name),
		Dir:        resolve(f.Get("workdir").Text(".")),
		Env:        readEnv(f.Get("env")),
		SeqLen:     f.Get("seq_len").Int(0, 1, model.MaxSeqLen),
		Batch:      f.Get("batch").Int(0, 1, cost.MaxGlobalBatch),
		Steps:      f.Get("steps").Int(0, 1, maxSteps),
		Strategies: readStrategies(f.Get("plans")),
		Grace:      readDuration(f.Get("grace"), defaultGrace),
		StartAfter: readDuration(f.Get("start_after"), 0),
		PerGPU:     cluster.ReadHost(f.Get),
		Queue:      f.Get("queue").Text(""),
		Priority:   sched.ReadPriority(f.Get("priority")),
		Guaranteed: f.Get("guaranteed").Bool(false),
		Deadline:   readDuration(f.Get("deadline"), 0),
		TargetLoss: f.Get("target_loss").Float(0, 0, 1e12),
		Places:     map[string]input.Place{},
	}
	s.MinGPUs, s.MaxGPUs = readGPUs(f.Get("gpus"))
	for _, kind := range f.Get("gpu_types").List() {
		s.GPUTypes = append(s.GPUTypes, kind.Required("a100").Text(""))
	}
	if given := f.Get("resumable"); given.Present() {
		s.Resumable = new(given.Bool(false))
	}
	for _, name := range specFields {
		s.Places[name] = f.Get(name).Place()
	}
	if name := f.Get("model").Text(""); name != "" && file.Err() == nil {
		m, err := loadModel(name)
		if err != nil {
			return nil, fmt.Errorf("%s:%d: %w", file.Name, s.Places["model"].Line, err)
		}
		s.Model = &m
	}
	return s, file.Err()
}

// SameTraining reports whether one spec's checkpoints can be taken to belong to the other.
func (s *Spec) SameTraining(other *Spec) bool {
	return slices.Equal(s.Command, other.Command) && s.Dir == other.Dir && maps.Equal(s.Env, other.Env) && s.Batch == other.Batch
}

// readCommand leaves a list as it is, and gives a string to the shell.
func readCommand(v input.Value) []string {
	if !v.IsList() {
		if strings.TrimSpace(v.Text("")) == "" {
			v.Refuse("command is blank", "give it a value, such as python train.py")
		}
		return []string{"/bin/sh", "-c", v.Text("")}
	}
	var command []string
	for _, word := range v.List() {
		command = append(command, word.Verbatim())
	}
	if len(command) == 0 || command[0] == "" {
		v.Refuse("command names no program", "write it as [python, train.py]")
	}
	return command
}

var notInName = regexp.MustCompile(`[^\pL\pN\pM._-]+`)

// readName keeps names safe in paths and terminals. The default is made from the file's name.
func readName(v input.Value, fileName string) string {
	given := v.Text(strings.TrimSuffix(filepath.Base(fileName), filepath.Ext(fileName)))
	safe := strings.TrimLeft(notInName.ReplaceAllString(given, "-"), ".-")
	safe = strings.ToValidUTF8(safe[:min(len(safe), maxNameBytes)], "")
	if safe == "" {
		safe = "job"
	}
	if v.Present() && safe != given {
		v.Refuse(fmt.Sprintf("a name has up to %d letters, digits, dots, dashes and underscores, and starts with no dot or dash", maxNameBytes),
			fmt.Sprintf("use one such as %q", safe))
	}
	return safe
}

var (
	variableName = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// The variables that place a worker.
	reservedName = regexp.MustCompile(`^(MOTLEY_\w+|(LOCAL_)?(RANK|WORLD_SIZE)|MASTER_(ADDR|PORT)|CUDA_VISIBLE_DEVICES)$`)
)

func readEnv(v input.Value) map[string]string {
	env, fields := map[string]string{}, v.Fields()
	for _, name := range fields.Names {
		value := fields.Get(name)
		if !variableName.MatchString(name) {
			value.Refuse(input.Quote(name)+" cannot name an environment variable", "use letters, digits and underscores")
		} else if reservedName.MatchString(name) {
			value.Refuse("Motley sets "+name+" itself", "remove it")
		}
		env[name] = value.Verbatim()
	}
	return env
}

var gpuRange = regexp.MustCompile(`^(\d{1,7})\s*(?:-|–|\.\.)\s*(\d{1,7})$`)

// readGPUs reads 4, 1-8 or {min: 1, max: 8}.
func readGPUs(v input.Value) (least, most int) {
	switch {
	case v.IsList():
		v.Refuse("gpus is a list", "write a number, or a range such as 1-8")
		return 1, 1
	case v.IsMapping():
		f := v.Fields("min", "max")
		least, most = f.Get("min").Int(1, 1, cluster.MaxGPUs), f.Get("max").Int(cluster.MaxGPUs, 1, cluster.MaxGPUs)
	case gpuRange.MatchString(v.Text("")):
		ends := gpuRange.FindStringSubmatch(v.Text(""))
		least, _ = strconv.Atoi(ends[1]) // digits, by the pattern
		most, _ = strconv.Atoi(ends[2])
	default:
		least = v.Int(1, 1, cluster.MaxGPUs)
		most = least
	}
	if least < 1 || least > most {
		v.Refuse(fmt.Sprintf("gpus runs from %d to %d", least, most), "put the smaller number first, and make it at least 1")
	}
	return least, most
}

func readStrategies(v input.Value) []plan.Strategy {
	var strategies []plan.Strategy
	for _, item := range v.List() {
		strategy := plan.Strategy(strings.ToLower(item.Text("")))
		if strategy != plan.DDP && strategy != plan.FSDP {
			item.Refuse("unknown plan "+input.Quote(item.Text("")), input.Suggest(item.Text(""), []string{string(plan.DDP), string(plan.FSDP)}))
		}
		if !slices.Contains(strategies, strategy) {
			strategies = append(strategies, strategy)
		}
	}
	return strategies
}

// readDuration reads 90s, 1h30m, or a bare number of seconds.
func readDuration(v input.Value, fallback float64) units.Seconds {
	const year = 365 * 24 * time.Hour
	text := strings.ReplaceAll(v.Text(""), " ", "")
	if text == "" {
		return units.Seconds(fallback)
	}
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < 0 || d > year {
		v.Refuse(input.Quote(v.Text(""))+" is not a duration of up to a year", "write one such as 90s, 10m or 1h30m")
	}
	return units.Seconds(d.Seconds())
}
