package supervisor

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/job"
)

// refuseOwnWorkers fails a gang that would train several times over. Rank 0 is free to start workers, as long as no other rank does.
func (s *supervisor) refuseOwnWorkers(roots tree) {
	for _, p := range roots.all() {
		if p.rank <= 0 {
			continue
		}
		if means := startsOwnRun(p); means != "" {
			how := "started its own workers with " + means + ", so the job would train several times over; " + job.OwnWorkersFix
			s.fail(Failure{Rank: p.rank, How: how, Cause: job.OwnWorkers})
			return
		}
	}
}

// startsOwnRun returns the means by which a process starts a training run apart from its gang's, or nothing if it starts none.
func startsOwnRun(p *process) (means string) {
	launcher, isLauncher := job.LauncherOf(p.args)
	switch {
	case isLauncher:
		cooperates := launcher.Cooperates || p.getenv("PET_NNODES") != "" // torchrun also takes its options from variables
		if !cooperates || slices.ContainsFunc(p.children, leadsOneNode) {
			return launcher.Name
		}
	case p.isShell(): // one that sets RANK does only what its script says
	case slices.ContainsFunc(p.children, isRankZero) && !isRankZero(p):
		return "a launcher"
	case len(p.children) > 1 && countInProcessGroups(p.children) > 1:
		return "mp.spawn, ddp_spawn or the like"
	}
	return ""
}

func isRankZero(p *process) bool { return p.getenv("RANK") == "0" && p.getenv("LOCAL_RANK") == "0" }

// leadsOneNode reports whether a process is the first of a run that has no workers from other launchers.
func leadsOneNode(p *process) bool {
	return isRankZero(p) && p.getenv("WORLD_SIZE") == p.getenv("LOCAL_WORLD_SIZE")
}

// countInProcessGroups recognises the members of torch.distributed's process groups by the threads that Gloo and NCCL run.
func countInProcessGroups(processes []*process) (count int) {
	for _, p := range processes {
		threads := p.threadNames()
		if slices.Contains(threads, "pt_gloo_runloop") || slices.Contains(threads, "pt_nccl_watchdg") {
			count++
		}
	}
	return count
}
