package server

import (
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/server/explain"
)

// Troubles returns what has held a job back without ending it, as the API gives it.
func Troubles(r *job.Record, toOwner bool) api.Troubles {
	t := api.Troubles{Warnings: []api.Warning{}, FailedResizes: []api.FailedResize{}, NotOffered: []api.Limit{}}
	for _, w := range r.Warnings {
		t.Warnings = append(t.Warnings, api.Warning{Cause: string(w.Cause), Time: moment(w.At), Step: w.Step, Text: explain.Warning(w)})
	}
	for _, f := range r.FailedResizes {
		failed := api.FailedResize{Shape: placed(job.Place{Shape: f.To}).Shape, Time: moment(f.At), Generation: f.Generation, Text: explain.FailedResize(r, f)}
		if !r.State.Ended() {
			failed.Until = moment(f.Until)
		}
		if toOwner {
			failed.LogTail = text.StripEscape(f.LogTail)
		}
		t.FailedResizes = append(t.FailedResizes, failed)
	}
	if !r.State.Ended() {
		t.SettledUntil = moment(r.SettledUntil)
	}
	for _, l := range r.Limits() {
		limit := api.Limit{Cause: string(l.Cause), MicroBatch: l.Pass, Replicas: l.Replicas, Text: explain.Limit(l, toOwner)}
		for _, kind := range l.Plans {
			limit.Plans = append(limit.Plans, string(kind))
		}
		t.NotOffered = append(t.NotOffered, limit)
	}
	return t
}
