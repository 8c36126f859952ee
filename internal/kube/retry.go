package kube

import (
	"context"
	"fmt"

	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
)

// Retry implements server.Home. Each start reads the template again, so new code is whatever image that names.
func (h *home) Retry(ctx context.Context, r *job.Record, how control.Retry) error {
	place := input.Place{File: fmt.Sprint("job ", r.ID)}
	e := h.entry(r.ID)
	if e == nil {
		return place.Refuse("its TrainingJob is gone", "submit it again")
	}
	e.steering.Lock()
	defer e.steering.Unlock()
	object, _, gone := h.look(e)
	_, unread := readSpec(object)
	switch {
	case gone:
		return place.Refuse("its TrainingJob is gone", "submit it again")
	case how.Fresh:
		return place.Refuse("a TrainingJob has one folder for checkpoints, so it cannot start afresh", "submit it again, or create another TrainingJob")
	case e.wasRefused() || unread != nil:
		return place.Refuse("it could not be accepted: "+r.Failure, "mend that, and submit it again")
	}
	if object.Spec.Suspend {
		if err := h.suspend(ctx, e, false); err != nil {
			return err
		}
	}
	return h.service.Retry(ctx, r.ID, how)
}

func (w *written) wasRefused() bool {
	w.writing.Lock()
	defer w.writing.Unlock()
	return w.refused
}
