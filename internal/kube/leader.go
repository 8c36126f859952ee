package kube

import (
	"context"
	"encoding/json"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/motley-scheduler/motley/internal/backend/kubernetes"
)

// leaderLabel is what the chart's Service selects. So every replica can be ready, and only the leader gets traffic.
const leaderLabel = kubernetes.Group + "/leader"

func (h *handler) label(ctx context.Context, pod string, leads bool) error {
	var value *string
	if leads {
		value = &h.name
	}
	patch, _ := json.Marshal(map[string]any{"metadata": map[string]any{"labels": map[string]any{leaderLabel: value}}}) // plain fields cannot fail
	_, err := h.core.Pods(h.namespace).Patch(ctx, pod, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

// takeLabel moves the label to this pod, from any earlier leader that could not remove its own.
func (h *handler) takeLabel(ctx context.Context) {
	move := func() error {
		earlier, err := h.core.Pods(h.namespace).List(ctx, metav1.ListOptions{LabelSelector: leaderLabel + "=" + h.name})
		for i := 0; err == nil && i < len(earlier.Items); i++ {
			err = client.IgnoreNotFound(h.label(ctx, earlier.Items[i].Name, false))
		}
		if err != nil {
			return err
		}
		return h.label(ctx, h.pod, true)
	}
	for err := move(); err != nil && ctx.Err() == nil; err = move() {
		h.log.Warn("the Service could not be pointed at this pod", "error", err)
		time.Sleep(time.Second)
	}
}
