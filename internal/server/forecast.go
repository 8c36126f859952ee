package server

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/sim"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	// One simulation ends once it has shown the policy forecastEffort jobs in all, or after forecastTime.
	forecastEffort = 50_000
	forecastTime   = time.Second
	// After a user's edit, a listing of up to shortQueue unfinished jobs waits editWait for a forecast that knows of it.
	// Any other listing waits at most listWait, and then makes do with the last.
	shortQueue = 1000
	editWait   = 3 * forecastTime
	listWait   = 50 * time.Millisecond
)

// forecast is one simulation of the present.
type forecast struct {
	cluster  *cluster.Cluster
	outlooks map[int]sim.Outlook
}

// sharedForecast is a forecast, which is nil if it failed, and what it was made from.
type sharedForecast struct {
	*forecast
	edits, revision int64
	began           time.Time
	took            time.Duration
}

// forecaster keeps the forecast that listings share, and makes one only when asked.
type forecaster struct {
	turns chan struct{} // one for each simulation under way
	edits atomic.Int64  // counts the submissions and other changes to jobs that users have made

	mutex    sync.Mutex
	latest   sharedForecast
	underWay chan struct{} // closed when the refresh ends; nil between refreshes
}

func (f *forecaster) last() sharedForecast {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.latest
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

// forecastNow simulates the present, and shares the result with later listings.
func (s *Server) forecastNow(ctx context.Context) (*control.Present, *forecast, error) {
	f := &s.forecaster
	made := sharedForecast{began: time.Now(), edits: f.edits.Load()}
	present, err := s.service.Present(ctx)
	if err == nil {
		made.forecast = s.simulate(ctx, &present, &present.State)
	}
	made.revision = present.Revision
	made.took = time.Since(made.began)
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if ctx.Err() == nil && made.began.After(f.latest.began) {
		f.latest = made
	}
	return &present, made.forecast, err
}

// refresh starts a forecast unless one is under way, and waits for that one until ctx ends.
func (s *Server) refresh(ctx context.Context) {
	f := &s.forecaster
	f.mutex.Lock()
	if f.underWay == nil {
		f.underWay = make(chan struct{})
		go func() {
			_, _, _ = s.forecastNow(context.WithoutCancel(ctx)) // it fails only when the server is stopping
			f.mutex.Lock()
			defer f.mutex.Unlock()
			close(f.underWay)
			f.underWay = nil
		}()
	}
	done := f.underWay
	f.mutex.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

// forecast returns the forecast for a listing, which may be nil.
func (s *Server) forecast(ctx context.Context) *forecast {
	const longestUse = 30 * time.Second
	f := &s.forecaster
	view := s.service.View()
	edits := f.edits.Load()
	missesEdits := func() bool {
		last := f.last()
		return last.began.IsZero() || last.edits < edits
	}
	if queued, running := totals(view); queued+running <= shortQueue && missesEdits() {
		ctx, cancel := context.WithTimeout(ctx, editWait)
		defer cancel()
		for missesEdits() && ctx.Err() == nil { // the one under way may have begun too early
			s.refresh(ctx)
		}
		return f.last().forecast
	}
	last := f.last()
	age := time.Since(last.began)
	outdated := missesEdits() || last.revision != view.Revision || age > longestUse
	rested := last.took < listWait/4 || age > 5*last.took // slow forecasts get a fifth of a core
	if outdated && rested {
		wait := listWait
		if last.took > wait {
			wait = 0
		}
		ctx, cancel := context.WithTimeout(ctx, wait)
		defer cancel()
		s.refresh(ctx)
	}
	return f.last().forecast
}

// estimate returns nil if the forecast has nothing on the job, or the job has since stopped.
func (f *forecast) estimate(r *job.Record, now units.Seconds) *api.Estimate {
	if f == nil || r.FinalState != "" || r.Held {
		return nil
	}
	outlook, ok := f.outlooks[int(r.ID)]
	phase := r.Phase(now)
	running := phase == job.Working || phase == job.Starting
	if !ok || !running && outlook.Start == 0 {
		return nil
	}
	e := &api.Estimate{Finish: timeOf(max(now, outlook.End)), Basis: string(r.SpeedBasis()), Rough: outlook.Rough}
	if r.Length() == 0 {
		e.Basis = string(job.Guessed)
	}
	if !running {
		e.Start = timeOf(max(now, outlook.Start))
		if outlook.On.Held() {
			e.On = describeAllocation(f.cluster, outlook.On)
		}
	}
	return e
}

func describeAllocation(c *cluster.Cluster, a sched.Allocation) *api.Gang {
	g := &api.Gang{Nodes: map[string]int{}}
	var types []int
	for _, share := range a.Shares {
		g.Nodes[c.Nodes[share.Node].Name] = share.GPUs
		types = append(types, c.Nodes[share.Node].Type)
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
