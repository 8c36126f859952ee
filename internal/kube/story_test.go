//go:build linux

package kube_test

import (
	"fmt"
	"path/filepath"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/motley-scheduler/motley/internal/backend/backendtest"
	"github.com/motley-scheduler/motley/internal/server/api"
)

func TestPyTorchTrainsThroughEverything(t *testing.T) {
	training, dir := backendtest.NewTraining(t, repository), t.TempDir()
	useChart(t)
	// One retry is for the lost node, and none is left over for anything else.
	train := create(t, newJob("train", fmt.Sprintf(`{"command": [%q, %q, "weights.pt"], "workdir": %q, "gpus": "1-2", "retries": 1, "env": {"SAMPLE_S": 0.3, "OPTIONS": %q}}`,
		training.Python, training.Script, dir, backendtest.TrainingOptions)))

	id := await(t, train, "runs", inState("running")).ID
	until := func(what string, holds func(api.Job) bool) (j api.Job) {
		t.Helper()
		eventually(t, "it "+what, func() bool {
			j = ask[api.Job](fmt.Sprint("/jobs/", id))
			if j.State == "failed" {
				t.Fatalf("%s\n%s", j.Why, sh(t, "motley why train; motley logs train || true"))
			}
			return holds(j)
		})
		return j
	}
	trainsOn := func(nodes int) api.Job {
		t.Helper()
		return until(fmt.Sprintf("trains on %d nodes", nodes), func(j api.Job) bool {
			return j.Phase == "running" && len(j.Holds[0].Nodes) == nodes && exists(fmt.Sprint(dir, "/trained-", j.Starts))
		})
	}
	requireMatches(t, trainsOn(2).Holds[0].GPU, "A100", "A800")
	requireMatches(t, sh(t, "kubectl get pods,services -n research -o wide"), `(?m)^pod/train-.* Running .* a100 `, `(?m)^pod/train-.* Running .* a800 `, `service/train-.* None`)

	probe := create(t, newJob("probe", fmt.Sprintf(`{"command": "touch probing; until [ -e probed ]; do sleep 0.1; done", "workdir": %q, "priority": "high"}`, dir)))
	eventually(t, "the second job runs", func() bool { return exists(dir + "/probing") })
	trainsOn(1)
	awaitEvents(t, train, "Stopped train stopped, with step \\d+ saved")
	write(dir+"/probed", "")
	await(t, probe, "succeeds", inState("succeeded"))
	before := trainsOn(2)

	// A leader that is killed cannot hand back its Lease.
	old := leader()
	must(0, admin.Delete(t.Context(), old, client.GracePeriodSeconds(0)))
	eventually(t, "another pod leads", func() bool { now := leader(); return now != nil && now.UID != old.UID })
	if j := until("makes more steps", func(j api.Job) bool { return j.Step > before.Step+1 }); j.Starts != before.Starts {
		t.Fatalf("the new leader started it again:\n%s", sh(t, "motley why train"))
	}

	t.Cleanup(func() { setReady("a800", true) })
	setReady("a800", false)
	for _, process := range machines.processes(func(p *corev1.Pod) bool { return p.Spec.NodeName == "a800" }) {
		_ = process.Kill() // it may have ended
	}
	if j := trainsOn(1); j.Holds[0].Nodes["a100"] != 1 {
		t.Fatalf("it trains on %v", j.Holds)
	}
	requireMatches(t, sh(t, "motley nodes"), "a800 .*it is not ready")

	write(dir+"/hurry", "")
	until("succeeds", func(j api.Job) bool { return j.State == "succeeded" })
	requireMatches(t, conditions(await(t, train, "succeeds", inState("succeeded"))), "Finished=True Succeeded=True")
	training.RequireUninterrupted(filepath.Join(dir, "weights.pt"))
	t.Log(sh(t, "motley why train"))
}
