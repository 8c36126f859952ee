package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/sched/policy/motley"
	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// testServer is a server on loopback, with made-up workers.
type testServer struct {
	*testing.T
	server  *Server
	workers *fake.Backend
	url     string
}

const adminToken = "the admin's"

func newTestServer(t *testing.T, gpus string, change ...func(*Config)) *testServer {
	t.Parallel()
	listener, workers := must(net.Listen("tcp", "127.0.0.1:0")), fake.New(must(cluster.ReadInline(gpus)))
	config := Config{
		Control: control.Config{
			NewPolicy: func() sched.Policy { return motley.New(sched.Settings{}) }, Store: must(store.Open(t.TempDir())), Backend: workers, Clock: workers.Now,
		},
		Log: slog.New(slog.DiscardHandler), LocalToken: adminToken, LocalUser: "root", Hosts: []string{}, Keep: time.Hour, MaxJobs: 100,
		Pages: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the dashboard") }),
	}
	for _, apply := range change {
		apply(&config)
	}
	s := &testServer{t, must(New(config)), workers, "http://" + listener.Addr().String()}
	served := make(chan error)
	go func() { served <- s.server.Serve(t.Context(), listener) }()
	t.Cleanup(func() {
		if err := errors.Join(<-served, config.Control.Store.Close(), workers.Violations()); err != nil {
			t.Error(err)
		}
	})
	return s
}

func call[Reply any](s *testServer, token, request string, body any) (Reply, error) {
	method, path, _ := strings.Cut(request, " ")
	client := &api.Client{Find: func() (api.Endpoint, error) { return api.Endpoint{URL: s.url, Token: token}, nil }}
	return api.Call[Reply](context.Background(), client, method, path, body)
}

func get[Reply any](s *testServer, format string, args ...any) Reply {
	return must(call[Reply](s, adminToken, "GET "+fmt.Sprintf(format, args...), nil))
}

func statusOf(err error) int {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return refusal.Status
	}
	return must(http.StatusOK, err)
}

func (s *testServer) token(user, role string) string {
	return must(call[api.Token](s, adminToken, "POST /tokens", api.Grant{User: user, Role: role})).Secret
}

func spec(program, fields string) api.Submission {
	return api.Submission{Spec: fmt.Sprintf("{command: [%s], %s}", program, fields), Workdir: "/home"}
}

// submit returns once the loop has seen the job.
func (s *testServer) submit(token, program, fields string) api.Job {
	defer s.run(0)
	return must(call[api.Job](s, token, "POST /jobs", spec(program, fields)))
}

func (s *testServer) run(ticks int) {
	for must(s.server.service.Present(s.Context())); ticks > 0; ticks-- {
		s.workers.Tick(1)
		must(s.server.service.Present(s.Context()))
	}
}

// raw sends a request as a browser might, and follows no redirect. headers alternate names and values.
func (s *testServer) raw(method, path, body string, headers ...string) (*http.Response, string) {
	request := must(http.NewRequest(method, s.url+path, strings.NewReader(body)))
	request.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response := must(http.DefaultTransport.RoundTrip(request))
	defer response.Body.Close()
	if response.Header.Get("Content-Type") == "text/event-stream" {
		return response, ""
	}
	return response, string(must(io.ReadAll(response.Body)))
}
