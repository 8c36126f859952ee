package cli

import (
	"cmp"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/units"
)

// policyFlags say how to schedule, in the simulator and the live loop alike.
type policyFlags struct {
	objective, profile string
	maxWait            time.Duration
	explore            bool
}

func (f *policyFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.objective, "objective", string(sched.JCT), "jct (the least average completion time), makespan or deadlines")
	flags.DurationVar(&f.maxWait, "max-wait", 0, "a job that has waited this long goes before those submitted this long after it (default 24h; 12h under rubick)")
	flags.StringVar(&f.profile, "profile", "", profileHelp+", to predict real models with")
	flags.BoolVar(&f.explore, "explore", false, "have the doubling policy time each job at several sizes, rather than be told its speeds")
}

func (f *policyFlags) settings(cmd *cobra.Command) (sched.Settings, error) {
	return sched.Settings{Objective: sched.Objective(f.objective), MaxWait: seconds(f.maxWait), Explore: f.explore}, cmp.Or(
		oneOf("objective", f.objective, string(sched.JCT), string(sched.Makespan), string(sched.Deadlines)),
		inRange(cmd, "max-wait", f.maxWait, time.Second, longestDuration))
}

const longestDuration = 1_000_000 * time.Hour

func seconds(d time.Duration) units.Seconds { return units.Seconds(d.Seconds()) }

// worldFlags say what is simulated, for simulate and compare.
type worldFlags struct {
	policyFlags
	cluster      clusterFlags
	replay       replayFlags
	chosen       sched.Settings
	lengths      string
	without      []string
	menus        plan.Cache // shared by the clusters that compare tries
	options      sim.Options
	mtbf, repair time.Duration
	json         bool
}

func (f *worldFlags) register(flags *pflag.FlagSet) {
	f.policyFlags.register(flags)
	f.options.Forking = sched.DefaultForking
	flags.StringVar(&f.lengths, "lengths", "", "whether policies are told how long jobs are: known or unknown (default known for a scenario, and unknown for a trace)")
	flags.Float64Var(&f.options.SpeedError, "speed-error", 1, "the typical factor by which believed speeds are off, such as 1.2")
	flags.Float64Var(&f.options.LengthError, "length-error", 1, "the typical factor by which stated lengths are off, such as 2")
	flags.DurationVar(&f.mtbf, "node-mtbf", 0, "each node's mean time between failures, such as 500h (default no failures)")
	flags.DurationVar(&f.repair, "node-repair", time.Hour, "how long a failed node is down")
	flags.Uint64Var(&f.options.Seed, "seed", 1, "seeds the errors and failures")
	flags.Float64Var(&f.options.Forking.Efficiency, "fork-efficiency", f.options.Forking.Efficiency, "what a step of a further copy is worth under hadare, from 0 to 1")
	f.cluster.register(flags, "", "run on this cluster, such as a slurm.conf (default the scenario's, or one made up to suit the trace)")
	f.replay.register(flags)
	flags.StringSliceVar(&f.without, "without", nil, "leave these off the menus that the planner makes: offload, mixed")
	flags.BoolVar(&f.json, "json", false, "print JSON")
}

// check completes the simulator's options and the policies' settings.
func (f *worldFlags) check(cmd *cobra.Command, isTrace bool) (err error) {
	if f.lengths == "" {
		f.lengths = "known"
		if isTrace {
			f.lengths = "unknown"
		}
	}
	f.options.HideLengths, f.options.MTBF, f.options.Repair = f.lengths == "unknown", seconds(f.mtbf), seconds(f.repair)
	f.options.ShortenQueues = isTrace
	f.chosen, err = f.settings(cmd)
	for _, feature := range f.without {
		err = cmp.Or(err, oneOf("without", feature, "offload", "mixed"))
	}
	return cmp.Or(err, f.replay.check(cmd, isTrace),
		oneOf("lengths", f.lengths, "known", "unknown"),
		inRange(cmd, "speed-error", f.options.SpeedError, 1, 10),
		inRange(cmd, "length-error", f.options.LengthError, 1, 100),
		inRange(cmd, "node-mtbf", f.mtbf, time.Minute, longestDuration),
		inRange(cmd, "node-repair", f.repair, time.Second, longestDuration),
		inRange(cmd, "fork-efficiency", f.options.Forking.Efficiency, 0, 1))
}
