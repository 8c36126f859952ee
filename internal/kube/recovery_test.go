//go:build linux

package kube_test

import (
	"fmt"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/motley-scheduler/motley/internal/kube"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// startSleeper returns once the job's command has begun. Its state is "running" sooner, while a launch can still be cut short.
func startSleeper(t *testing.T, name string) *kube.TrainingJob {
	t.Helper()
	dir := t.TempDir()
	j := create(t, newJob(name, fmt.Sprintf(`{"command": "touch up; sleep 600", "workdir": %q}`, dir)))
	eventually(t, name+" has begun", func() bool { return exists(dir + "/up") })
	await(t, j, "runs", func(s kube.Status) bool { return s.Phase == "running" })
	return j
}

func TestJobsOutlastAnOutageOfTheAPIServer(t *testing.T) {
	useChart(t)
	steady, doomed := startSleeper(t, "steady"), startSleeper(t, "doomed")
	way.set(false)
	late := create(t, newJob("late", `{"command": "true"}`))
	_, err := api.Call[api.Job](t.Context(), motleyClient(0), "POST", fmt.Sprintf("/jobs/%d/cancel", doomed.Status.ID), nil)
	way.set(true)
	requireMatches(t, fmt.Sprint(err), "the status of TrainingJob research/doomed cannot be written")
	if j := ask[api.Job](fmt.Sprint("/jobs/", doomed.Status.ID)); j.Phase == "stopping" || j.State != "running" {
		t.Errorf("a cancel that was refused left it %s", j.Phase)
	}
	sh(t, "motley cancel doomed")
	await(t, late, "succeeds", inState("succeeded"))
	if status := await(t, steady, "runs", inState("running")); status.Starts != 1 {
		t.Errorf("it has had %d starts", status.Starts)
	}
}

// upgrade changes some of the chart's values, and returns once the pods that it had are gone.
func upgrade(t *testing.T, values string) {
	t.Helper()
	old := podsIn("motley", "")
	sh(t, "helm upgrade motley deploy/helm/motley --namespace motley --reuse-values --force-conflicts --set "+values)
	for _, p := range old {
		eventually(t, p.Name+" is gone", func() bool { return admin.Get(t.Context(), client.ObjectKeyFromObject(&p), &p) != nil })
	}
}

// restore makes a resource again, as from a backup.
func restore(t *testing.T, j *kube.TrainingJob) *kube.TrainingJob {
	restored := create(t, &kube.TrainingJob{ObjectMeta: metav1.ObjectMeta{Namespace: j.Namespace, Name: j.Name}, Spec: j.Spec})
	restored.Status = j.Status
	return must(restored, admin.Status().Update(t.Context(), restored))
}

func TestAControllerThatWasAwayTakesUpWhatItFinds(t *testing.T) {
	useChart(t)
	steady := startSleeper(t, "steady")
	spoilt := create(t, newJob("spoilt", `{"command": "true", "start_after": "1h"}`))
	saved := create(t, newJob("saved", `{"resumable": true, "command": "mkdir -p $MOTLEY_CHECKPOINTS; cd $MOTLEY_CHECKPOINTS; [ -e first ] || { touch first; sleep 600; }"}`))
	await(t, spoilt, "waits", saying("start_after"))
	checkpoints := filepath.Join(machines.dir, "claims/checkpoints", await(t, saved, "runs", inState("running")).Checkpoints)
	eventually(t, "it has saved", func() bool { return exists(checkpoints + "/first") })

	upgrade(t, "controller.replicas=0")
	must(0, admin.Delete(t.Context(), saved))
	saved = restore(t, saved)
	sh(t, `kubectl patch tj spoilt -n research --subresource status --type merge -p '{"status": {"record": "AAAA"}}'`)
	barred := create(t, inOtherQueue(newJob("barred", brief), ""))
	sh(t, "kubectl delete role motley-motley -n vision; kubectl scale deployment motley -n motley --replicas 1")
	defer upgrade(t, "controller.replicas=2,keep=720h")

	requireMatches(t, await(t, spoilt, "fails", inState("failed")).Why, "status.record cannot be read")
	await(t, saved, "resumes from its checkpoint", inState("succeeded"))
	if await(t, barred, "is refused", saying(`cannot create resource "services"`)).ID <= saved.Status.ID {
		t.Errorf("a new job has the number %d", barred.Status.ID)
	}

	upgrade(t, "controller.replicas=1,keep=1s") // which also brings the Role back
	for _, j := range []*kube.TrainingJob{spoilt, saved, barred} {
		eventually(t, j.Name+" has ended, and is no longer kept", func() bool { return admin.Get(t.Context(), client.ObjectKeyFromObject(j), j) != nil })
	}
	if j := ask[api.Job](fmt.Sprint("/jobs/", steady.Status.ID)); j.State != "running" || j.Starts != 1 {
		t.Errorf("the job that was running is now %+v", j)
	}
}
