package slurm

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

// lostGrace is for the rest of a gang that has lost a part, and so cannot save.
const lostGrace units.Seconds = 10

// signLag is how long after a gang's exit its agent may still tell of a signal. Slurm signals workers and agents at once.
const signLag = 3 * time.Second

// Observe implements backend.Backend.
func (b *Backend) Observe(id backend.GangID, heard job.Heard) (backend.Observation, error) {
	defer b.lock()()
	f, c := b.folder(id), b.gangs[id]
	if c == nil {
		c = &claim{}
		if err := readFile(f.Path(claimName), c); errors.Is(err, fs.ErrNotExist) {
			return backend.Observation{Absent: true}, nil
		} else if err != nil {
			return backend.Observation{}, err
		}
		b.gangs[id] = c
	}
	if err := b.issue(c); err != nil {
		return backend.Observation{}, err
	}
	// This comes first, so that an ended gang's reports are all there to read.
	outcomes, waiting := b.outcomes(f, c)
	seen, all, err := f.News(heard.Cursor)
	seen.Waiting = waiting
	if err != nil || !all || len(outcomes) < len(c.Tickets) {
		return seen, err
	}
	workers := 0
	for _, t := range c.Tickets {
		workers += len(t.Slots)
	}
	for _, report := range seen.Reports {
		heard.NoteCrash(report, workers)
	}
	exit := f.Exit(outcomes, heard.Crashes)
	if f.Lacks(claimName) {
		exit = &backend.Exit{Failure: fmt.Sprintf("its folder %s was removed", f)}
	} else if !b.explain(exit, c) {
		return seen, nil
	}
	seen.Exit = exit
	if f.StandsBy() {
		err = os.Remove(f.Path(claimName))
	}
	delete(b.gangs, id)
	return seen, err
}

// outcomes returns those of the parts that have ended. Only the end of its allocation shows that a silent part has.
func (b *Backend) outcomes(f supervisor.Folder, c *claim) (outcomes []supervisor.Outcome, waiting string) {
	rank := 0
	for _, t := range c.Tickets {
		a := b.allocation(t.Allocation)
		switch outcome, ok := f.Outcome(t.Part); {
		case ok:
			outcomes = append(outcomes, outcome)
		case a == nil || a.Ended > 0:
			outcomes = append(outcomes, supervisor.Lost(rank, "ended with its Slurm job, on "+t.Host))
			c.cutOff = c.cutOff || f.Stop(lostGrace) == nil
		case a.state == suspended:
			waiting = a.name() + " is suspended"
		}
		rank += len(t.Slots)
	}
	return outcomes, waiting
}

// explain adds Slurm's part in an exit, and reports whether that is known yet.
func (b *Backend) explain(exit *backend.Exit, c *claim) (known bool) {
	if exit.Failure == "" && !exit.Interrupted {
		return true
	}
	if c.ended.IsZero() {
		c.ended = time.Now()
		notify(b.urgent)
	}
	signDue := exit.Interrupted && time.Since(c.ended) < signLag
	known = c.stopped || b.polled.After(c.ended) && !signDue
	for _, t := range c.Tickets {
		a := b.allocation(t.Allocation)
		if a == nil {
			continue
		}
		// An agent acts on a sign as soon as it sees it, so the gang may have gone before the watcher's next look.
		a.readSigns()
		switch s := a.signs; {
		case a.End == nodeFailed:
			*exit = backend.Exit{Failure: a.name() + " lost a node", Cause: job.Lost, At: exit.At}
			return true
		case a.End == cancelled && a.returned == 0:
			exit.Evicted = job.Revoked
			return true
		case a.End == preempted: // a site may have had it send the warning
			exit.Evicted = job.Preempted
			return true
		case a.End == timedOut || s.has(nearLimit):
			exit.Evicted, exit.HadAllTime = job.TimeLimit, c.Started < a.began+2*fresh*a.Limit
		case a.Ended == 0 && (s.has(signalled) || a.state == completing):
			return false // only its last state tells a preemption from the rest
		case s.has(signalled, unused) && !s.has(broken):
			exit.Evicted = job.Preempted
		}
	}
	return known || exit.Evicted != ""
}
