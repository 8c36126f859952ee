package server

import (
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/motley-scheduler/motley/internal/control"
)

// metrics has no label whose values users choose, so the number of series is bounded.
type metrics struct {
	registry  *prometheus.Registry
	events    *prometheus.CounterVec
	ended     *prometheus.CounterVec
	decisions prometheus.Histogram
	waits     prometheus.Histogram
	requests  *prometheus.HistogramVec
}

func newMetrics(s *Server) *metrics {
	m := &metrics{
		registry: prometheus.NewRegistry(),
		events:   prometheus.NewCounterVec(prometheus.CounterOpts{Name: "motley_events_total", Help: "What the loop has done and seen."}, []string{"kind"}),
		ended:    prometheus.NewCounterVec(prometheus.CounterOpts{Name: "motley_jobs_ended_total", Help: "Jobs that have ended."}, []string{"state"}),
		decisions: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "motley_decision_seconds", Help: "The time to make a decision.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
		}),
		waits: prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "motley_job_wait_seconds", Help: "The time that each ended job spent without GPUs.", Buckets: prometheus.ExponentialBuckets(1, 4, 10),
		}),
		requests: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "motley_request_seconds", Help: "The time to answer a request.", Buckets: prometheus.ExponentialBuckets(0.001, 10, 5),
		}, []string{"route", "code"}),
	}
	m.registry.MustRegister(m.events, m.ended, m.decisions, m.waits, m.requests, prometheus.CollectorFunc(s.collect),
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return m
}

func (m *metrics) count(e control.Event) {
	m.events.WithLabelValues(string(e.Kind)).Inc()
	switch e.Kind {
	case control.Deliberated:
		m.decisions.Observe(e.Took.Seconds())
	case control.Ended:
		m.ended.WithLabelValues(string(e.Job.State)).Inc()
		m.waits.Observe(float64(max(0, e.Job.Since-e.Job.Arrives-e.Job.Ran)))
	}
}

// measure times each request under its route in mux.
func (m *metrics) measure(mux *http.ServeMux, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, route := mux.Handler(r)
		promhttp.InstrumentHandlerDuration(m.requests.MustCurryWith(prometheus.Labels{"route": route}), next).ServeHTTP(w, r)
	})
}

// collect reads the gauges from the loop's latest view.
func (s *Server) collect(out chan<- prometheus.Metric) {
	if s.service == nil { // registering a collector calls it once
		return
	}
	gauge := func(name, help string, value float64, labels prometheus.Labels) {
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value)
	}
	view := s.service.View()
	queued, running := totals(view)
	for state, count := range map[string]int{"queued": queued, "running": running} {
		gauge("motley_jobs", "Jobs that have not ended.", float64(count), prometheus.Labels{"state": state})
	}
	gpus, nodes := map[[2]string]int{}, map[string]int{}
	for _, n := range view.Nodes {
		node := describeNode(n)
		held := 0
		for _, h := range n.Holders {
			held += h.GPUs
		}
		for use, count := range map[string]int{"held": held, "free": node.Free, "unavailable": max(0, n.GPUs-held-node.Free)} {
			gpus[[2]string{n.GPU, use}] += count
		}
		nodes[node.State]++
	}
	for key, count := range gpus {
		gauge("motley_gpus", "GPUs by type and use.", float64(count), prometheus.Labels{"gpu_type": key[0], "use": key[1]})
	}
	for state, count := range nodes {
		gauge("motley_nodes", "Nodes by state.", float64(count), prometheus.Labels{"state": state})
	}
	for _, q := range view.Queues[:len(s.Control.Queues)] {
		gauge("motley_queue_quota_gpus", "A queue's quota, in average GPUs.", q.Quota, prometheus.Labels{"queue": q.Name})
		gauge("motley_queue_used_gpus", "A queue's use, in average GPUs.", q.Used, prometheus.Labels{"queue": q.Name})
	}
	gauge("motley_trouble", "1 while the loop cannot store, observe or decide.", float64(min(1, len(view.Trouble))), nil)
}
