package cli

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/server/api"
	"github.com/motley-scheduler/motley/internal/units"
)

type exportJSON struct {
	Jobs    int `json:"jobs"`
	LeftOut int `json:"left_out"`
}

func exportCommand() *cobra.Command {
	var since time.Duration
	var add string
	cmd := withServer(&cobra.Command{
		Use: "export DIR", Short: "Write the server's ended jobs as a scenario, for simulate and compare", Args: arguments(1, 1),
		Example: "  motley export last-week && motley compare last-week",
	}, func(s *session, args []string) error {
		dir := args[0]
		if err := inRange(s.cmd, "since", since, time.Second, longestDuration); err != nil {
			return err
		} else if entries, err := os.ReadDir(dir); len(entries) > 0 || errors.Is(err, syscall.ENOTDIR) {
			return fmt.Errorf("%s is in use; give a new or empty folder", dir)
		}
		query := url.Values{"since": {time.Now().Add(-since).UTC().Format(time.RFC3339)}, "add": {add}}
		scenario, err := get[api.Scenario](s, "/history?"+query.Encode())
		if err != nil {
			return err
		} else if scenario.Jobs == 0 {
			return fmt.Errorf("no job has run and ended in the last %s; try a longer --since", seconds(since))
		}
		return s.show(exportJSON{scenario.Jobs, scenario.LeftOut}, writeFolder(dir, scenario.Files), func() {
			s.say("Wrote %s to %s; replay them with motley compare %s.", units.Plural(scenario.Jobs, "job"), dir, dir)
			if scenario.LeftOut > 0 {
				s.say("It leaves out %d that never ran, or do not fit the present cluster.", scenario.LeftOut)
			}
		})
	})
	cmd.Flags().DurationVar(&since, "since", 7*24*time.Hour, "how far back to go")
	cmd.Flags().StringVar(&add, "add", "", "also give predicted speeds on these GPUs, such as 8xh100, to replay on a cluster with them")
	return cmd
}
