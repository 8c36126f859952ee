package cli

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/server/api"
)

func (s *session) completeJobs(_ *cobra.Command, _ []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	s.RetryFor = 0
	ended := slices.Contains([]string{"logs", "why", "retry"}, s.cmd.Name())
	page, _ := get[api.Jobs](s, "/jobs?newest=true&limit=500&all="+strconv.FormatBool(ended))
	for _, j := range page.Jobs {
		if id := fmt.Sprint(j.ID); strings.HasPrefix(id, typed) {
			names = append(names, cobra.CompletionWithDesc(id, j.Name+", "+j.Phase))
		} else if strings.HasPrefix(j.Name, typed) {
			names = append(names, j.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (s *session) completeNodes(*cobra.Command, []string, string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	s.RetryFor = 0
	list, _ := get[api.Nodes](s, "/nodes")
	for _, n := range list.Nodes {
		names = append(names, cobra.CompletionWithDesc(printable(n.Name), n.State))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
