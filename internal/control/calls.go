package control

import (
	"context"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/store"
)

// Call is what a worker sends. Sent counts its earlier reports, apart from crashes, and Received the orders that it has had.
type Call struct {
	Reports  []job.Report
	Sent     int64
	Received int
}

// Hear takes in a worker's reports, and returns its orders and the count of its reports once all of that is stored.
func (s *Service) Hear(ctx context.Context, from backend.GangID, call Call) (orders []job.Order, heard int64, err error) {
	var t *task
	var g *gang
	err = s.do(ctx, func() (err error) {
		t, g, err = s.loop.hearCall(from, call)
		return err
	}, func() error {
		orders, heard = slices.Clone(g.Outbox), g.Called
		if t.changed {
			return store.ErrUnwritable
		}
		return nil
	})
	return orders, heard, err
}

func (l *Loop) hearCall(from backend.GangID, call Call) (*task, *gang, error) {
	t, err := l.task(from.Job)
	if err != nil {
		return nil, nil, err
	}
	all := t.all()
	i := slices.IndexFunc(all, func(g *gang) bool { return g.Generation == from.Generation })
	if i < 0 {
		return nil, nil, refusef(ErrConflict, "generation %d of job %d is not running", from.Generation, from.Job)
	}
	g, number := all[i], call.Sent
	for _, report := range call.Reports {
		if report.Event != job.Crashed {
			number++
			if number <= g.Called {
				continue
			}
			g.Called = number
		}
		l.hear(t, g, report)
	}
	g.Outbox = slices.DeleteFunc(g.Outbox, func(o job.Order) bool { return o.Number <= call.Received })
	return t, g, nil
}
