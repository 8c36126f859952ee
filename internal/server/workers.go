package server

import (
	"context"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/server/api"
)

const workerTokenStart = "motley_worker_%d_%d_"

// link tells workers where to report. Their token is signed, not stored, and works only while their generation runs.
func (s *Server) link(g backend.GangID) *backend.Link {
	start := fmt.Sprintf(workerTokenStart, g.Job, g.Generation)
	return &backend.Link{
		URL:   fmt.Sprintf("%s%s/jobs/%d/generations/%d/reports", strings.TrimRight(s.WorkerURL, "/"), api.Prefix, g.Job, g.Generation),
		Token: fmt.Sprintf("%s%x", start, s.sign(start)),
	}
}

func (s *Server) gangWith(token string) (g backend.GangID, ok bool) {
	_, err := fmt.Sscanf(token, workerTokenStart, &g.Job, &g.Generation)
	return g, err == nil && subtle.ConstantTimeCompare([]byte(token), []byte(s.link(g).Token)) == 1
}

func (s *Server) report(ctx context.Context, in *struct {
	Job        int64 `path:"job"`
	Generation int   `path:"generation"`
	Body       api.Reports
}) (api.Orders, error) {
	gang := callerOf(ctx).gang
	reply := api.Orders{Orders: []json.RawMessage{}}
	if gang.Job != in.Job || gang.Generation != in.Generation {
		return reply, huma.Error403Forbidden("this token is for another job or generation")
	}
	call := control.Call{Sent: in.Body.Sent, Received: in.Body.Received}
	for _, line := range in.Body.Reports {
		report, ok := job.ParseReport(line)
		if !ok && report.Event == job.Crashed {
			continue
		} else if !ok {
			report = job.Report{} // it says nothing, but keeps its number
		}
		call.Reports = append(call.Reports, report)
	}
	orders, heard, err := s.service.Hear(ctx, gang, call)
	reply.Heard = heard
	for _, order := range orders {
		line, _ := json.Marshal(order) // plain fields cannot fail
		reply.Orders = append(reply.Orders, line)
	}
	return reply, err
}
