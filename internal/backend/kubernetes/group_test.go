package kubernetes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

func groupWithEndedPod(ended corev1.ContainerStateTerminated) *podGroup {
	p := &corev1.Pod{
		Spec:   corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(300))},
		Status: corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &ended}}}},
	}
	return &podGroup{layout: []placement{{GPUs: 1}}, members: map[int]*member{0: {Pod: p}}}
}

func TestAPodWhoseShellWasStoppedLeavesTheOthersTheirGrace(t *testing.T) {
	for interrupted, want := range map[bool]units.Seconds{true: 300, false: supervisor.LeftoverGrace} {
		outcome := supervisor.Outcome{Version: 1, Interrupted: interrupted, Failures: []supervisor.Failure{{Status: 143, Ordered: interrupted}}}
		g := groupWithEndedPod(corev1.ContainerStateTerminated{Message: asJSON(outcome)})
		g.stopIfAnyEnded()
		if g.stop.Grace != want {
			t.Errorf("after %+v, the others have %s", outcome, g.stop.Grace)
		}
	}
}

func TestAPodOverItsMemoryLimitRanOutOfHostMemory(t *testing.T) {
	if exit := groupWithEndedPod(corev1.ContainerStateTerminated{Reason: "OOMKilled"}).exit(nil); exit.Cause != job.OutOfHostMemory {
		t.Errorf("it ended with %+v", exit)
	}
}
