package server

import (
	"context"
	"errors"

	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/store"
)

func (s *Server) retry(ctx context.Context, in *struct {
	JobPath
	Body *api.Retry
}) (api.Job, error) {
	var how control.Retry
	if in.Body != nil {
		how = control.Retry{Fresh: in.Body.Fresh, NewCode: in.Body.LatestCode}
	}
	return s.change("retry", func(ctx context.Context, id int64) error { return s.requeue(ctx, id, how) })(ctx, &in.JobPath)
}

func (s *Server) requeue(ctx context.Context, id int64, how control.Retry) error {
	s.pruning.RLock()
	defer s.pruning.RUnlock()
	r, err := s.store.Latest(store.Filter{ID: id})
	if err != nil || r == nil { // the caller finds that it has gone
		return err
	}
	if err := control.CheckRetry(r); err != nil {
		return err
	}
	if err := s.checkRoom(r.Spec); err != nil {
		return err
	}
	if s.Home != nil {
		return s.Home.Retry(ctx, r, how)
	}
	if err := s.service.Admit(r.Spec); err != nil {
		return aboutJob(r, err)
	}
	if !how.NewCode {
		return s.service.Retry(ctx, id, how)
	}
	return aboutJob(r, s.store.Snapshots.Take(r.Spec, func() error {
		how.Snapshot = r.Spec.Snapshot
		return s.service.Retry(ctx, id, how)
	}))
}

// aboutJob names the job in a refusal, since a stored spec no longer knows its file.
func aboutJob(r *job.Record, err error) error {
	if refusal, ok := errors.AsType[*input.Error](err); ok && refusal.File == "" {
		refusal.File = r.Spec.Name
	}
	return err
}
