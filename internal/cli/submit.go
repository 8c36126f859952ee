package cli

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/server/api"
)

type submitFlags struct {
	name, gpus, queue, priority, key string
	gpuTypes, env                    []string
	dryRun                           bool
}

func submitCommand() *cobra.Command {
	var f submitFlags
	cmd := withServer(&cobra.Command{
		Use:   "submit {JOB.yaml | -- COMMAND...}",
		Short: "Queue a job on the server",
		Long: "Queues a job file, or a command, on the server. Motley starts one copy for each GPU, so leave out torchrun.\n\n" +
			"A command runs in this folder, and a job file in its own. The job keeps your PATH, Python and library\n" +
			"settings, and no other part of your environment. Every start runs its code as it is now, whatever you edit later.",
		Example: "  motley submit job.yaml\n  motley submit --name probe --gpus 2 -- python train.py --lr 3e-4\n  motley submit --dry-run job.yaml",
		Args:    arguments(1, math.MaxInt),
	}, f.run)
	flags := cmd.Flags()
	flags.StringVar(&f.name, "name", "", "for a command: the job's name (default the program's)")
	flags.StringVar(&f.gpus, "gpus", "", "for a command: a count, or a range such as 1-4 (default 1)")
	flags.StringSliceVar(&f.gpuTypes, "gpu-types", nil, "for a command: the types that it may use")
	flags.StringVar(&f.queue, "queue", "", "for a command: its queue")
	flags.StringVar(&f.priority, "priority", "", "for a command: low, normal or high")
	flags.StringArrayVar(&f.env, "env", nil, "for a command: NAME=VALUE, or NAME to pass on yours; repeat it for more")
	flags.StringVar(&f.key, "key", "", "your submissions with this key make one job, so that a script can be run again")
	flags.BoolVar(&f.dryRun, "dry-run", false, "only say where, how and when it is predicted to run")
	return cmd
}

func (f *submitFlags) run(s *session, args []string) (err error) {
	var submission api.Submission
	switch dash := s.cmd.ArgsLenAtDash(); {
	case dash == 0:
		submission, err = f.fromCommand(args)
		defer func() { // there is no file to point at
			if refusal, ok := errors.AsType[*api.Error](err); ok {
				refusal.Detail = regexp.MustCompile(`^`+regexp.QuoteMeta(submission.File)+`(:\d+)?: `).ReplaceAllString(refusal.Detail, "")
			}
		}()
	case len(args) > 1:
		return errors.New("give one job file, or put -- before a command, as in motley submit --gpus 2 -- python train.py")
	case cmp.Or(f.name, f.gpus, f.queue, f.priority) != "" || len(f.gpuTypes)+len(f.env) > 0:
		return fmt.Errorf("%s is taken for a job file, which has fields in place of those flags; write them there, or put -- before a command", args[0])
	default:
		submission, err = load.Submission(args[0])
	}
	if err != nil {
		return err
	}
	submission.Environment = map[string]string{}
	for _, variable := range os.Environ() {
		if name, value, _ := strings.Cut(variable, "="); job.Inheritable(name) {
			submission.Environment[name] = value
		}
	}
	submission.Key = cmp.Or(f.key, rand.Text())
	if f.dryRun {
		why, err := post[api.Why](s, "/previews", submission)
		return s.show(why, err, func() {
			s.say("%s was not queued.", why.Job.Name)
			s.explain(why)
		})
	}
	queued, err := post[api.Job](s, "/jobs", submission)
	return s.show(queued, err, func() { s.say("Submitted %s as job %d.", queued.Name, queued.ID) })
}

// fromCommand writes the job file that the flags stand for.
func (f *submitFlags) fromCommand(command []string) (api.Submission, error) {
	env := map[string]string{}
	for _, variable := range f.env {
		name, value, given := strings.Cut(variable, "=")
		if !given {
			value, given = os.LookupEnv(name)
		}
		if !given {
			return api.Submission{}, fmt.Errorf("--env %s: you have no such variable; export it, or write %s=VALUE", name, name)
		}
		env[name] = value
	}
	text, _ := json.Marshal(map[string]any{ // plain fields cannot fail
		"command": command, "env": env, "name": f.name, "gpus": f.gpus, "gpu_types": f.gpuTypes, "queue": f.queue, "priority": f.priority,
	})
	dir, err := os.Getwd()
	for _, word := range slices.Concat(command, slices.Collect(maps.Values(env)), []string{dir}) {
		if !utf8.ValidString(word) {
			err = fmt.Errorf("%q is not UTF-8; rename it, or move it into a script", word)
		}
	}
	return api.Submission{Spec: string(text), File: filepath.Base(command[0]), Workdir: dir}, err
}
