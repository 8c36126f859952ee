package cli

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/internal/server/api"
)

func nodesCommand() *cobra.Command {
	cmd := withServer(&cobra.Command{Use: "nodes", Short: "List the nodes and who holds their GPUs, or drain one", Args: arguments(0, 0)},
		func(s *session, _ []string) error {
			list, err := get[api.Nodes](s, "/nodes")
			return s.show(list, err, func() { s.printNodes(list.Nodes...) })
		})
	var drain api.Drain
	change := func(verb, short string, body any) *cobra.Command {
		return withServer(&cobra.Command{Use: verb + " NODE", Short: short, Args: arguments(1, 1)}, func(s *session, args []string) error {
			node, err := post[api.Node](s, "/nodes"+segment(args[0])+"/"+verb, body)
			return s.show(node, err, func() { s.printNodes(node) })
		})
	}
	drainCommand := change("drain", "Start nothing more on a node; jobs that can resume move, and others finish", &drain)
	drainCommand.Flags().StringVar(&drain.Note, "note", "", "why, for others to see")
	cmd.AddCommand(drainCommand, change("resume", "End a node's drain or quarantine", nil))
	return cmd
}

func (s *session) printNodes(nodes ...api.Node) {
	rows := make([][]any, len(nodes))
	for i, n := range nodes {
		var holders []string
		for _, h := range n.Holders {
			holders = append(holders, fmt.Sprintf("%d by %s (job %d, %s)", h.GPUs, h.Name, h.Job, h.Owner))
		}
		rows[i] = []any{n.Name, n.GPU, n.GPUs, n.Free, strings.TrimSuffix(n.State+": "+n.Note, ": "), cmp.Or(strings.Join(holders, "\n"), "-")}
	}
	s.table([]string{"Node", "Type", ">GPUs", ">Free", "State", "Held"}, rows)
}

func queuesCommand() *cobra.Command {
	return withServer(&cobra.Command{Use: "queues", Short: "Show each queue's share, and who borrows from whom", Args: arguments(0, 0)},
		func(s *session, _ []string) error {
			list, err := get[api.Queues](s, "/queues")
			return s.show(list, err, func() { s.printQueues(list) })
		})
}

func (s *session) printQueues(list api.Queues) {
	if len(list.Queues) == 0 {
		s.say("There are no quotas and no jobs; motley serve --queues sets quotas.")
		return
	}
	name := func(queue string) string { return cmp.Or(queue, "(none)") }
	amount := func(gpus float64) string { return strings.TrimSuffix(fmt.Sprintf("%.1f", gpus), ".0") }
	rows := make([][]any, len(list.Queues))
	for i, q := range list.Queues {
		rows[i] = []any{name(q.Name), amount(q.Quota), amount(q.Used), fmt.Sprintf("%.0f%%", 100*q.Used/max(1, list.Total)), amount(q.Borrowed), amount(q.Lent), q.Running, q.Queued}
	}
	s.table([]string{"Queue", ">Quota", ">Used", ">Share", ">Borrowed", ">Lent", ">Running", ">Queued"}, rows)
	s.say("\nAmounts are in average GPUs, of which there are %s.", amount(list.Total))
	for _, loan := range list.Loans {
		s.say("%s borrows %s from %s.", name(loan.To), amount(loan.GPUs), name(loan.From))
	}
}
