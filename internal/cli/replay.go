package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/input/load"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/sim/trace"
	"github.com/motley-scheduler/motley/internal/units"
)

// replayFlags say what to assume about a trace's jobs.
type replayFlags struct {
	traceFileFlags
	assumed         trace.Assumptions
	jobs, gpuSpeeds string
	restart         time.Duration
	own             *pflag.FlagSet
}

func (f *replayFlags) register(all *pflag.FlagSet) {
	f.own, f.assumed = pflag.NewFlagSet("", pflag.ContinueOnError), trace.DefaultAssumptions
	f.traceFileFlags.register(f.own)
	f.own.StringVar(&f.jobs, "jobs-as", "both", "replay a trace's jobs as elastic, as rigid (neither resized nor stopped), or both")
	f.own.IntVar(&f.assumed.Resize, "resize-factor", f.assumed.Resize, "the factor by which a trace's elastic jobs may shrink or grow: 1, 2, 4, 8 or 16")
	f.own.Float64Var(&f.assumed.Scaling, "scaling-efficiency", f.assumed.Scaling,
		"how well a trace's elastic jobs use twice the GPUs, from 0.5 (no faster) to 1 (twice as fast)")
	f.own.DurationVar(&f.restart, "restart-time", time.Duration(f.assumed.Restart)*time.Second, "the time that a trace's elastic jobs lose at each restart")
	f.own.StringVar(&f.gpuSpeeds, "gpu-speeds", "equal", "how GPU types differ for a trace's jobs: equal, peak (by the catalog), or as in a100=2,v100=1")
	all.AddFlagSet(f.own)
}

func (f *replayFlags) check(cmd *cobra.Command, isTrace bool) (err error) {
	f.own.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && !isTrace {
			err = fmt.Errorf("--%s is for a trace, and a scenario's files say this themselves; leave it out", flag.Name)
		}
	})
	f.assumed.Restart = seconds(f.restart)
	return cmp.Or(err, f.parseSpeeds(),
		oneOf("jobs-as", f.jobs, "both", "elastic", "rigid"),
		oneOf("resize-factor", strconv.Itoa(f.assumed.Resize), "1", "2", "4", "8", "16"),
		inRange(cmd, "scaling-efficiency", f.assumed.Scaling, 0.5, 1),
		inRange(cmd, "restart-time", f.restart, 0, 24*time.Hour))
}

func (f *replayFlags) parseSpeeds() error {
	f.assumed.PeakSpeeds = f.gpuSpeeds == "peak"
	if f.assumed.PeakSpeeds || f.gpuSpeeds == "equal" {
		return nil
	}
	f.assumed.Speeds = map[string]float64{}
	for pair := range strings.SplitSeq(f.gpuSpeeds, ",") {
		name, text, _ := strings.Cut(pair, "=")
		speed, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		if within := speed >= 0.01 && speed <= 1000; err != nil || !within {
			return fmt.Errorf("--gpu-speeds cannot be %s; give equal, peak, or speeds from 0.01 to 1000, as in a100=2,v100=1", input.Quote(pair))
		}
		f.assumed.Speeds[strings.TrimSpace(name)] = speed
	}
	return nil
}

// loadTrace makes the worlds of a trace: for each cluster, one of elastic jobs and one of rigid ones.
func (f *worldFlags) loadTrace(w *workload, changes []scenario.Changes, additions []string) error {
	options, err := f.replay.options()
	if err != nil {
		return err
	}
	t, err := load.Trace(w.name, options)
	if err != nil {
		return err
	}
	if len(t.Jobs) == 0 {
		return cmp.Or(f.replay.writeSkipped(), input.Place{File: w.name}.Refuse("no job ran on a GPU", "see what became of its rows with motley inspect"))
	}
	site, notes := trace.Site{Before: changes[0].Cluster, Names: f.cluster.names}, t.Notes
	if site.Before == nil {
		var how string
		if site.Before, how, err = t.Cluster(site.Names); err != nil {
			return err
		}
		notes = append([]string{how}, notes...)
	}
	clusters := make([]*cluster.Cluster, len(additions))
	for i := range clusters {
		clusters[i] = changes[i].Apply(site.Before)
	}
	if err := f.replay.assumed.CheckSpeeds(site.Names, clusters); err != nil {
		return err
	}
	for i, added := range additions {
		site.Cluster = clusters[i]
		for _, kind := range f.replay.kinds() {
			replay, err := t.Replay(site, kind)
			if err != nil {
				return err
			}
			if len(w.worlds) == 0 {
				// Every world gets the same jobs.
				t.LeaveOut(replay.TooLarge, f.replay.noteSkip)
				w.recorded, notes = sim.Recorded(replay.Scenario), append(notes, replay.Notes...)
			}
			w.worlds = append(w.worlds, world{added, kind.Rigid, replay.Scenario})
		}
	}
	w.trace = describeTrace(t)
	w.assumptions = f.describeReplay(w, site.Before, notes)
	if f.replay.gpuSpeeds == "equal" && slices.ContainsFunc(clusters, func(c *cluster.Cluster) bool { return len(c.Types) > len(site.Before.Types) }) {
		w.assumptions = append(w.assumptions, "The added GPUs of a new type are taken to be no faster, and no job that names another type uses them. "+
			"To weigh a purchase, give --gpu-speeds peak.")
	}
	return f.replay.writeSkipped()
}

func (f *replayFlags) kinds() []trace.Assumptions {
	rigid := f.assumed
	rigid.Rigid = true
	return map[string][]trace.Assumptions{"both": {f.assumed, rigid}, "elastic": {f.assumed}, "rigid": {rigid}}[f.jobs]
}

func (f *worldFlags) describeReplay(w *workload, c *cluster.Cluster, notes []string) []string {
	s := w.worlds[0].truth
	lines := []string{fmt.Sprintf("Simulated: %s of this %s trace on %s.", units.Plural(len(s.Jobs), "job"), w.trace.Format, s.Cluster)}
	var skipped []string
	for _, tally := range w.trace.Skipped {
		skipped = append(skipped, fmt.Sprintf("%d (%s)", tally.Rows, tally.Reason.Explain()))
	}
	if len(skipped) > 0 {
		lines = append(lines, "Rows left out, which --skipped FILE lists: "+strings.Join(skipped, "; ")+".")
	}
	lines = append(slices.Concat(lines, notes), "A trace does not say how its jobs scale, so the rest is assumed, not measured.")
	for _, kind := range f.replay.kinds() {
		lines = append(lines, kind.DescribeJobs())
		if !kind.Rigid {
			lines[len(lines)-1] += " Set this with --restart-time, --resize-factor and --scaling-efficiency."
		}
	}
	lines = append(lines, f.replay.assumed.DescribeSpeeds()+" Set this with --gpu-speeds.",
		"Only GPUs are counted, not CPUs, memory, partitions or quotas. The cluster starts empty. Users are assumed to submit the same jobs at the same times.")
	lines = append(lines, f.describeBeliefs("the assumed speeds")...)
	for _, note := range c.Notes {
		if !strings.Contains(note, "network") { // which a replay does not use
			lines = append(lines, "Cluster: "+note+".")
		}
	}
	return lines
}
