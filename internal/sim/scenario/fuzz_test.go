package scenario_test

import (
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/sim/scenario"
	"github.com/motley-scheduler/motley/internal/sim/scenario/scenariotest"
)

// A scenario is refused with the name of one of its files, or each of its jobs can run as requested.
func FuzzScenario(f *testing.F) {
	f.Add("node,gpu_type,gpus\nn0,a40,2\nn1,a40,2\n", speeds, "queue,gpus,gpu_type\nq,1.5,a40\n",
		"job;submit_s;model;steps;gpus;elastic;queue;priority;guaranteed;deadline_s\nj;0,5;bert;10;4;0;q;high;1;99\n")
	f.Fuzz(func(t *testing.T, nodes, speeds, queues, jobs string) {
		source := scenariotest.Source(map[string]string{"cluster.csv": nodes, "speeds.csv": speeds, "queues.csv": queues, "jobs.csv": jobs})
		s, err := scenario.Read(source, scenario.Changes{})
		if err != nil {
			if !strings.Contains(err.Error(), ".csv") {
				t.Fatalf("the refusal names no file: %v", err)
			}
			return
		}
		for _, job := range s.Jobs {
			if job.Request.Fastest(s.Cluster, job.Menu) == nil || job.Alone <= 0 {
				t.Fatalf("got %+v", job)
			}
		}
	})
}
