package e2e

import (
	"testing"

	"github.com/motley-scheduler/motley/internal/cli/clitest"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// service is a server whose jobs run in its own folder.
type service struct {
	testing.TB
	*clitest.Server
}

func newService(t testing.TB, args ...string) service {
	return service{t, clitest.NewServer(t, args...)}
}

func (s service) start() service {
	s.Start()
	return s
}

func call[Reply any](s service, request string, body any) (Reply, error) {
	return clitest.Call[Reply](&s.Client, request, body)
}

func (s service) submit(spec string) int64 {
	return must(call[api.Job](s, "POST /jobs", api.Submission{Spec: spec, Workdir: s.Dir})).ID
}
