package kube

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// stray is a resource, as it was seen, in a namespace that is no queue.
type stray struct{ namespace, name, version string }

// observeStray waits a moment, since the namespace may be a queue of another installation.
func (h *handler) observeStray(object *TrainingJob) {
	const othersTurn = 3 * time.Second
	if object.Status.ID == 0 && object.Status.Why == "" {
		h.strays.AddAfter(stray{object.Namespace, object.Name, object.ResourceVersion}, othersTurn)
	}
}

// explainStray says why nothing happens. The resource gets no id, so it runs once its namespace is a queue.
func (h *handler) explainStray(_ context.Context, s stray) error {
	why := "the namespace " + s.namespace + " is not one of Motley's queues; use another, or have an admin add it to the chart's queues"
	status := Status{Why: why, Conditions: []metav1.Condition{{Type: "Accepted", Status: metav1.ConditionFalse, Reason: "NoQueue", Message: why, LastTransitionTime: metav1.Now()}}}
	err := h.replaceStatus(&TrainingJob{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: s.name}}, "resourceVersion", s.version, status)
	if isRefusal(err) { // it has changed, or a policy forbids this
		return nil
	}
	return err
}
