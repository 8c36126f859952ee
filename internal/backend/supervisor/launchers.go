package supervisor

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/job"
)

// refuseOwnWorkers fails a gang that would train several times over. Rank 0 is free to start workers, as long as no other rank does.
func (s *supervisor) refuseOwnWorkers(roots tree) {
	for _, worker := range roots {
		if worker.rank <= 0 {
			continue
		}
		if how := ownWorkers(worker); how != "" {
			s.fail(Failure{Rank: worker.rank, Cause: job.OwnWorkers, How: "started its own workers" + how + ", so the job would train several times over; " + job.OwnWorkersFix})
			return
		}
	}
}

// ownWorkers is empty unless a worker has begun a training run of its own. It then says by what means.
func ownWorkers(worker *process) (how string) {
	members := 0
	for p := range (tree{worker}).all() {
		launcher, isLauncher := job.LauncherOf(p.args)
		switch {
		case isLauncher && (launcher.Cooperates || p.getenv("PET_NNODES") != "") && !slices.ContainsFunc(p.children, leadsOneNode):
			return ""
		case isLauncher:
			return " with " + launcher.Name
		// This is a launcher of another name. A shell that sets RANK does only what its script says.
		case !p.isShell() && slices.ContainsFunc(p.children, isRankZero) && !isRankZero(p):
			return " with a launcher"
		case isInProcessGroup(p):
			members++
		}
	}
	if members > 1 {
		return ", as mp.spawn and ddp_spawn do"
	}
	return ""
}

func isRankZero(p *process) bool { return p.getenv("RANK") == "0" && p.getenv("LOCAL_RANK") == "0" }

// leadsOneNode reports whether a process is the first of a run that has no workers from other launchers.
func leadsOneNode(p *process) bool {
	return isRankZero(p) && p.getenv("WORLD_SIZE") == p.getenv("LOCAL_WORLD_SIZE")
}

// isInProcessGroup knows a member of a torch.distributed process group by the threads that Gloo and NCCL run.
func isInProcessGroup(p *process) bool {
	return slices.ContainsFunc(p.threadNames(), func(name string) bool { return name == "pt_gloo_runloop" || name == "pt_nccl_watchdg" })
}
