package server

import (
	"context"

	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/store"
)

// Home is a system in which jobs are objects of their own, which users can also make and change there.
// What users ask for goes through it, and it keeps the store and the loop in step.
type Home interface {
	// Attach comes before any call but Note, and Run lasts as long as the server. checkRoom applies the server's limits.
	Attach(service *control.Service, checkRoom func(*job.Spec) error)
	Run(context.Context)
	// Note is called on the loop's goroutine.
	Note(control.Event)
	// Read returns the job as it would be there, where the submitter's folder and environment mean nothing.
	Read(ctx context.Context, by store.Token, file *input.File, attached map[string]api.File) (*job.Spec, error)
	// Submit, Hold and Retry stand in for the service's.
	Submit(ctx context.Context, r *job.Record, sent api.Submission) (added bool, err error)
	Hold(ctx context.Context, id int64, held bool) error
	Retry(ctx context.Context, r *job.Record, how control.Retry) error
}
