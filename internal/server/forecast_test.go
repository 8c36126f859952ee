package server

import (
	"testing"
	"time"

	"github.com/motley-scheduler/motley/internal/backend/fake"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// blockForecasts keeps any simulation from starting until release is called.
func (s *testServer) blockForecasts() (release func()) {
	turns := s.server.forecaster.turns
	for range cap(turns) {
		turns <- struct{}{}
	}
	return func() {
		for range cap(turns) {
			<-turns
		}
	}
}

func (s *testServer) expectEstimates(when string) {
	s.Helper()
	for _, j := range get[api.Jobs](s, "/jobs").Jobs {
		if j.Predicted == nil {
			s.Errorf("%s, job %d is listed with no estimate", when, j.ID)
		}
	}
}

func TestAListingWaitsForASlowForecastOfWhatUsersHaveDone(t *testing.T) {
	s := newTestServer(t, "1xa100")
	s.submit(adminToken, fake.Plain, "steps: 100")
	s.expectEstimates("at first")

	release := s.blockForecasts()
	s.submit(adminToken, fake.Plain, "steps: 100")
	time.AfterFunc(4*listWait, release)
	s.expectEstimates("after a submission")

	must(call[api.Job](s, adminToken, "POST /jobs/2/hold", nil))
	get[api.Jobs](s, "/jobs")
	release = s.blockForecasts()
	must(call[api.Job](s, adminToken, "POST /jobs/2/release", nil))
	time.AfterFunc(4*listWait, release)
	s.expectEstimates("after a release")
}

func TestAListingHasTheForecastThatWhyHasMade(t *testing.T) {
	s := newTestServer(t, "1xa100")
	s.submit(adminToken, fake.Plain, "steps: 100")
	s.submit(adminToken, fake.Plain, "steps: 100")
	get[api.Why](s, "/jobs/2/why")
	release := s.blockForecasts()
	defer release()
	s.expectEstimates("after why")
}
