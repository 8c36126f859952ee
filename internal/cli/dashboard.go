package cli

import (
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/server/api"
)

type dashboardJSON struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

func dashboardCommand() *cobra.Command {
	return withServer(&cobra.Command{Use: "dashboard", Short: "Print a link that signs a browser in to the dashboard", Args: arguments(0, 0)},
		func(s *session, _ []string) error {
			link, err := post[api.SignIn](s, "/signins", nil)
			endpoint, _ := s.Find() // it has just been found
			address := strings.TrimRight(endpoint.URL, "/") + link.Path
			return s.show(dashboardJSON{address, link.Expires}, err, func() {
				s.note("Open this within five minutes. It works once, and the browser stays signed in for a week.")
				s.say("%s", address)
			})
		})
}
