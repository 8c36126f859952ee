package kubernetes

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/motley-scheduler/motley/internal/backend/supervisor"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/units"
)

func gangWithEndedPod(ended corev1.ContainerStateTerminated) *gang {
	p := &corev1.Pod{
		Spec:   corev1.PodSpec{TerminationGracePeriodSeconds: new(int64(300))},
		Status: corev1.PodStatus{Phase: corev1.PodFailed, ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &ended}}}},
	}
	return &gang{layout: []place{{GPUs: 1}}, members: map[int]*member{0: {Pod: p}}}
}

func TestAPodWhoseShellWasStoppedLeavesTheOthersTheirGrace(t *testing.T) {
	for interrupted, want := range map[bool]units.Seconds{true: 300, false: peerGrace} {
		outcome := supervisor.Outcome{Version: 1, Interrupted: interrupted, Failures: []supervisor.Failure{{Status: 143, Ordered: interrupted}}}
		g := gangWithEndedPod(corev1.ContainerStateTerminated{Message: asJSON(outcome)})
		g.followFirstEnd()
		if g.stop.Grace != want {
			t.Errorf("after %+v, the others have %s", outcome, g.stop.Grace)
		}
	}
}

func TestAPodOverItsMemoryLimitRanOutOfHostMemory(t *testing.T) {
	if exit := gangWithEndedPod(corev1.ContainerStateTerminated{Reason: "OOMKilled"}).exit(nil); exit.Cause != job.OutOfHostMemory {
		t.Errorf("it ended with %+v", exit)
	}
}
