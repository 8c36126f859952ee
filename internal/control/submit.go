package control

import (
	"cmp"
	"context"
	"fmt"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
)

// Submission is a job that is known to be able to run.
type Submission struct {
	Spec    *job.Spec
	entries plan.Entries
}

// Admit refuses jobs that could never run on the cluster, or that share a name.
func (c Config) Admit(specs ...*job.Spec) ([]Submission, error) {
	submissions, named := make([]Submission, len(specs)), map[string]*job.Spec{}
	site := job.Site{Cluster: c.Cluster, Profile: c.Profile, Cache: new(plan.Cache)}
	for i, spec := range specs {
		if first := named[spec.Name]; first != nil {
			return nil, spec.Places["name"].Refuse(
				fmt.Sprintf("the job in %s is also named %s", first.Places["name"].File, spec.Name), "give each job its own name")
		}
		entries, err := spec.Entries(site, plan.Experience{})
		if err = cmp.Or(err, c.Quotas.CheckQueue(spec.Queue, spec.Places["queue"])); err != nil {
			return nil, err
		}
		submissions[i], named[spec.Name] = Submission{spec, entries}, spec
	}
	return submissions, nil
}

// Reuse says what to do with an earlier job of the same name.
type Reuse int

const (
	// IfUnchanged continues it, and refuses if its checkpoints may be of other training.
	IfUnchanged Reuse = iota
	// Always continues it, whatever has changed.
	Always
	// Never starts a new job. The earlier one's files are kept.
	Never
)

// Recover waits for the gangs that a killed process left behind, which stop by themselves, and
// records how they ended. It must come before Submit.
func (l *Loop) Recover(ctx context.Context) error {
	records, err := l.Store.Running()
	if err != nil {
		return err
	}
	for _, record := range records {
		t := &task{Record: record}
		for _, generation := range record.Live {
			t.gangs = append(t.gangs, &gang{Gang: t.gangID(generation), stopping: true})
		}
		l.Watcher.Event(Event{Kind: Recovering, Job: t.status()})
		for t.hasWorkers() {
			if err := cmp.Or(l.observe(t), ctx.Err()); err != nil {
				return err
			}
			if t.hasWorkers() {
				l.pause(ctx)
			}
		}
	}
	return nil
}

// Submit queues all of the jobs or, after a refusal, none.
func (l *Loop) Submit(reuse Reuse, submissions ...Submission) error {
	tasks, now := make([]*task, len(submissions)), l.Clock()
	for i, s := range submissions {
		record, err := l.recordFor(s.Spec, reuse)
		if err != nil {
			return err
		}
		tasks[i] = &task{Record: record, entries: s.entries, arrives: now}
		if l.replan(tasks[i]) != nil { // what earlier runs showed leaves nothing, so it gets a new chance
			record.Experience, tasks[i].request = plan.Experience{}, requestFor(s.entries)
		}
		if len(record.History) == 0 {
			tasks[i].arrives += s.Spec.StartAfter
		}
		tasks[i].since = tasks[i].arrives
	}
	for _, t := range tasks {
		if err := l.Store.Save(t.Record); err != nil {
			return err
		}
		if t.State == job.Succeeded {
			l.Watcher.Event(Event{Kind: AlreadyDone, Job: t.status()})
		}
	}
	l.tasks = append(l.tasks, tasks...)
	return nil
}

func (l *Loop) recordFor(spec *job.Spec, reuse Reuse) (*job.Record, error) {
	earlier, err := l.Store.Latest(spec.Name)
	if err != nil {
		return nil, err
	}
	fresh := &job.Record{Spec: spec, State: job.Queued, Progress: job.Progress{Steps: spec.Steps}}
	if earlier == nil || reuse == Never {
		return fresh, nil
	}
	same := spec.SameTraining(earlier.Spec)
	if !same && reuse == IfUnchanged {
		mayHaveSaved := earlier.SavedStep > 0 || !earlier.UsesPackage() && earlier.Resumable() && len(earlier.History) > 0
		if !mayHaveSaved {
			return fresh, nil
		}
		return nil, spec.Places["command"].Refuse(
			fmt.Sprintf("job %s has checkpoints from a run with another command, workdir, env or batch", spec.Name),
			"pass --resume to continue from them, or --fresh to start again")
	}
	// The user may have mended what went wrong, and a changed job has other speeds.
	if earlier.State == job.Failed || !same {
		earlier.Refused, earlier.TooBig = nil, nil
	}
	if spec.Batch != earlier.Spec.Batch || spec.GrowBatch != earlier.Spec.GrowBatch || spec.Precision != earlier.Spec.Precision {
		earlier.Speeds = nil
	}
	if earlier.State != job.Succeeded || !same || spec.Steps != earlier.Spec.Steps {
		earlier.State, earlier.Failure = job.Queued, ""
	}
	earlier.Spec, earlier.Steps = spec, cmp.Or(spec.Steps, earlier.Steps)
	return earlier, nil
}
