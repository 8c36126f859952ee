package api

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

func submitThrough(t *testing.T, proxy http.HandlerFunc) (Job, error) {
	server := httptest.NewServer(proxy)
	defer server.Close()
	client := &Client{Find: func() (Endpoint, error) { return Endpoint{URL: server.URL}, nil }, RetryFor: time.Minute}
	return Call[Job](t.Context(), client, http.MethodPost, "/jobs", Submission{})
}

func TestAnAnswerThatIsNotTheServersNeverPassesForOne(t *testing.T) {
	for want, proxy := range map[string]http.HandlerFunc{
		"redirects to /moved": func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != "/moved" {
				http.Redirect(w, r, "/moved", http.StatusMovedPermanently)
			}
			fmt.Fprint(w, `{"jobs": []}`)
		},
		"404 Not Found, which is not from Motley": http.NotFound,
		"not as Motley does":                      func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
	} {
		if _, err := submitThrough(t, proxy); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAClientSitsOutARestartBehindAProxy(t *testing.T) {
	var tries atomic.Int32
	j, err := submitThrough(t, func(w http.ResponseWriter, _ *http.Request) {
		if tries.Add(1) < 3 {
			w.WriteHeader(http.StatusBadGateway)
		}
		fmt.Fprint(w, `{"id": 7}`)
	})
	if err != nil || j.ID != 7 || tries.Load() != 3 {
		t.Errorf("got job %d and %v, after %d tries", j.ID, err, tries.Load())
	}
}
