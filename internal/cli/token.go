package cli

import (
	"net/http"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/server/api"
)

func tokenCommand() *cobra.Command {
	var role string
	create := withServer(&cobra.Command{Use: "create USER", Short: "Make a token, and print it this once", Args: arguments(1, 1)},
		func(s *session, args []string) error {
			if err := oneOf("role", role, "user", "admin", "viewer"); err != nil {
				return err
			}
			token, err := post[api.Token](s, "/tokens", api.Grant{User: args[0], Role: role})
			return s.show(token, err, func() {
				s.note("Give this to %s as MOTLEY_TOKEN. It cannot be shown again.", token.User)
				s.say("%s", token.Secret)
			})
		})
	create.Flags().StringVar(&role, "role", "user", "user; admin, who may change anything; or viewer, who may change nothing")
	list := withServer(&cobra.Command{Use: "list", Short: "Show who has a token", Args: arguments(0, 0)}, func(s *session, _ []string) error {
		list, err := get[api.Tokens](s, "/tokens")
		return s.show(list, err, func() {
			var rows [][]any
			for _, t := range list.Tokens {
				rows = append(rows, []any{t.User, t.Role, clock(t.Created)})
			}
			s.table([]string{"User", "Role", "Made"}, rows)
		})
	})
	revoke := withServer(&cobra.Command{Use: "revoke USER", Short: "Revoke all of a user's tokens and sign-ins", Args: arguments(1, 1)},
		func(s *session, args []string) error {
			left, err := api.Call[api.Tokens](s.cmd.Context(), &s.Client, http.MethodDelete, "/tokens"+segment(args[0]), nil)
			return s.show(left, err, func() { s.say("The tokens of %s no longer work. Their jobs carry on.", args[0]) })
		})
	cmd := &cobra.Command{Use: "token", Short: "Make, list and revoke users' credentials", Args: cobra.NoArgs}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	cmd.AddCommand(create, list, revoke)
	return cmd
}
