package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"time"

	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
	"golang.org/x/sync/errgroup"

	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy"
	"github.com/motley-scheduler/motley/internal/sim"
)

// trial is one policy in one world.
type trial struct {
	world
	name    string
	policy  sched.Policy
	options sim.Options
	// patience, if not 0, is how long it may take. Its schedule stays nil if it takes longer.
	patience time.Duration
	schedule *sim.Schedule
}

// trials pairs each world with each policy.
func (f *worldFlags) trials(w *workload, policies []string) (trials []*trial, err error) {
	for _, world := range w.worlds {
		for _, name := range policies {
			t := &trial{world: world, name: name, options: f.options}
			if t.policy, err = policy.New(name, f.chosen); err != nil {
				return nil, err
			}
			if !slices.ContainsFunc(trials, func(other *trial) bool { return other.name == name && other.added == t.added && other.rigid == t.rigid }) {
				trials = append(trials, t)
			}
		}
	}
	return trials, nil
}

// runTrials uses every core. The bar counts finished jobs, and is drawn only on a terminal.
func runTrials(ctx context.Context, trials []*trial, progress io.Writer) error {
	bars := mpb.New(mpb.WithOutput(progress), mpb.WithWidth(40))
	bar := bars.AddBar(int64(len(trials)*len(trials[0].truth.Jobs)), mpb.BarRemoveOnComplete(),
		mpb.PrependDecorators(decor.Name("Simulating ")), mpb.AppendDecorators(decor.Percentage()))
	defer bars.Wait()
	defer bar.Abort(true)
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for _, t := range trials {
		group.Go(func() error { return t.run(ctx, bar) })
	}
	return group.Wait()
}

func (t *trial) run(ctx context.Context, bar *mpb.Bar) (err error) {
	if t.patience > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, t.patience)
		defer cancel()
	}
	options, ended := t.options, 0
	options.OnDecision = func(state *sched.State, decision *sched.Decision) {
		ended += len(state.Ended)
		if ended > len(t.truth.Jobs)/100 {
			bar.IncrBy(ended)
			ended = 0
		}
		if t.options.OnDecision != nil {
			t.options.OnDecision(state, decision)
		}
	}
	if t.schedule, err = sim.Run(ctx, t.truth, t.policy, options); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s: %w", t.result().label(), err)
	}
	return nil
}

// resultJSON is one policy on one cluster. If a trace is replayed both ways, the figures are those of elastic jobs.
type resultJSON struct {
	Policy string `json:"policy"`
	Added  string `json:"added,omitempty"`
	sim.Figures
	Rigid *sim.Figures `json:"rigid,omitempty"`
}

func (t *trial) result() *resultJSON { return &resultJSON{Policy: t.name, Added: t.added} }

func (r *resultJSON) label() string {
	if r.Added != "" {
		return r.Policy + " + " + r.Added
	}
	return r.Policy
}

// resultsOf sets each trial of rigid jobs beside that of elastic ones.
func resultsOf(trials []*trial) (results []*resultJSON) {
	for _, t := range trials {
		result := t.result()
		if i := slices.IndexFunc(results, func(r *resultJSON) bool { return r.label() == result.label() }); i >= 0 {
			results[i].Rigid = new(t.schedule.Figures())
		} else {
			result.Figures, results = t.schedule.Figures(), append(results, result)
		}
	}
	return results
}

// groundsJSON is what results rest on.
type groundsJSON struct {
	Recorded    *sim.Figures `json:"recorded,omitempty"`
	Assumptions []string     `json:"assumptions"`
	Trace       *traceJSON   `json:"trace,omitempty"`
}

func (w *workload) grounds() groundsJSON {
	g := groundsJSON{Assumptions: w.assumptions, Trace: w.trace}
	if w.recorded != nil {
		g.Recorded = new(w.recorded.Figures())
	}
	return g
}
