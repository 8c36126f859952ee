package cli

import (
	"cmp"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/app"
	"github.com/motley-scheduler/motley/internal/server/api"
)

// stateFolder is the server's default.
func stateFolder() string {
	home, _ := os.UserHomeDir() // without one, the folder is under the present one
	return cmp.Or(os.Getenv("MOTLEY_STATE"), filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "motley"))
}

// session is one command's use of the server.
type session struct {
	api.Client
	output
	state string
}

// withServer completes a command that calls the server.
func withServer(cmd *cobra.Command, run func(s *session, args []string) error) *cobra.Command {
	s := &session{}
	s.attach(cmd)
	s.Find = s.endpoint
	s.RetryFor = 3 * time.Second
	cmd.Flags().StringVar(&s.state, "state", "", "the server's state folder (default $MOTLEY_STATE, or else that of motley serve); for another machine's, set MOTLEY_SERVER and MOTLEY_TOKEN")
	cmd.RunE = func(_ *cobra.Command, args []string) error { return run(s, args) }
	if strings.Contains(cmd.Use, " JOB") && cmd.Name() != "submit" {
		cmd.ValidArgsFunction = s.completeJobs
		cmd.Long = cmp.Or(cmd.Long, cmd.Short+".") + "\n\nJOB is a job's number or name."
	} else if strings.Contains(cmd.Use, " NODE") {
		cmd.ValidArgsFunction = s.completeNodes
	}
	return cmd
}

func (s *session) endpoint() (api.Endpoint, error) {
	token := strings.TrimSpace(os.Getenv("MOTLEY_TOKEN"))
	if address := os.Getenv("MOTLEY_SERVER"); address != "" && s.state == "" {
		return api.Endpoint{URL: address, Token: token}, checkURL("MOTLEY_SERVER", address)
	}
	endpoint, err := app.FindServer(cmp.Or(s.state, stateFolder()))
	endpoint.Token = cmp.Or(token, endpoint.Token)
	return endpoint, err
}

func get[Reply any](s *session, path string) (Reply, error) {
	return api.Call[Reply](s.cmd.Context(), &s.Client, http.MethodGet, path, nil)
}

func post[Reply any](s *session, path string, body any) (Reply, error) {
	return api.Call[Reply](s.cmd.Context(), &s.Client, http.MethodPost, path, body)
}

// segment escapes any text, even ".." or none, as one segment of a URL's path.
func segment(text string) string {
	return "/" + strings.ReplaceAll(url.PathEscape(cmp.Or(text, " ")), ".", "%2E")
}

func jobPath(name string) string { return "/jobs" + segment(name) }
