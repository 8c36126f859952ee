package server

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/units"
)

// One simulation shows the policy this many jobs in all, or runs this long.
const (
	forecastEffort = 50_000
	forecastTime   = time.Second
)

// forecast is one simulation of the present.
type forecast struct {
	cluster  *cluster.Cluster
	outlooks map[int]sim.Outlook
}

// forecaster keeps the forecast that listings share. It makes one only when asked, and rests four times as long as that took.
type forecaster struct {
	turns chan struct{} // one for each simulation under way

	mutex    sync.Mutex
	latest   *forecast
	version  int64 // of what it was made from
	made     time.Time
	took     time.Duration
	underWay chan struct{}
}

// simulate runs on the caller's goroutine. It returns nil if ctx ends first, or the policy fails.
func (s *Server) simulate(ctx context.Context, present *control.Present, state *sched.State) (f *forecast) {
	select {
	case s.forecaster.turns <- struct{}{}:
	case <-ctx.Done():
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, forecastTime)
	defer func() {
		if fault := recover(); fault != nil {
			s.Log.Error("a forecast failed", "error", fault)
		}
		cancel()
		<-s.forecaster.turns
	}()
	return &forecast{state.Cluster, sim.Forecast(ctx, state, present.NewPolicy(), forecastEffort)}
}

// forecast returns the latest, which may be nil, after waiting for a fresh one if that is likely to come in time.
func (s *Server) forecast(ctx context.Context, patience time.Duration) *forecast {
	const longestUse = 30 * time.Second
	f, version := &s.forecaster, s.service.View().Revision+s.submissions.Load()
	f.mutex.Lock()
	defer f.mutex.Unlock()
	outdated := f.version != version || time.Since(f.made) > longestUse
	if quick := f.took < patience/4; outdated && f.underWay == nil && (quick || time.Since(f.made) > 4*f.took) {
		f.underWay = make(chan struct{})
		go s.refresh(context.WithoutCancel(ctx))
	}
	if done := f.underWay; done != nil && f.took < patience {
		f.mutex.Unlock()
		select {
		case <-done:
		case <-time.After(patience):
		}
		f.mutex.Lock()
	}
	return f.latest
}

func (s *Server) refresh(ctx context.Context) {
	f, began, submissions := &s.forecaster, time.Now(), s.submissions.Load()
	var fresh *forecast
	present, err := s.service.Present(ctx)
	if err == nil {
		fresh = s.simulate(ctx, &present, &present.State)
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	close(f.underWay)
	f.latest, f.version, f.made, f.took, f.underWay = fresh, present.Revision+submissions, time.Now(), time.Since(began), nil
}

// estimate returns nil if the forecast has nothing on the job, or the job has since stopped.
func (f *forecast) estimate(r *job.Record, now units.Seconds) *api.Estimate {
	if f == nil || r.Fate != "" || r.Held {
		return nil
	}
	outlook, ok := f.outlooks[int(r.ID)]
	phase := r.Phase(now)
	running := phase == job.Working || phase == job.Starting
	if !ok || !running && outlook.Start == 0 {
		return nil
	}
	e := &api.Estimate{Finish: moment(max(now, outlook.End)), Basis: string(r.SpeedBasis()), Rough: outlook.Rough}
	if r.Length() == 0 {
		e.Basis = string(job.Guessed)
	}
	if !running {
		e.Start = moment(max(now, outlook.Start))
		if outlook.On.Held() {
			e.On = allocated(f.cluster, outlook.On)
		}
	}
	return e
}

func allocated(c *cluster.Cluster, a sched.Allocation) *api.Gang {
	g, types := &api.Gang{Nodes: map[string]int{}}, []int{}
	for _, share := range a.Shares {
		g.Nodes[c.Nodes[share.Node].Name], types = share.GPUs, append(types, c.Nodes[share.Node].Type)
	}
	g.Shape = api.Shape{GPU: typeNames(c, types), GPUs: a.GPUs(), Plan: a.Plan}
	return g
}

func typeNames(c *cluster.Cluster, types []int) string {
	var names []string
	for _, kind := range types {
		if name := c.Types[kind].Name; !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return strings.Join(names, " + ")
}
