package server

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/motley-scheduler/motley/internal/control"
	"github.com/motley-scheduler/motley/internal/server/api"
)

func totals(v *control.View) (queued, running int) {
	for _, q := range v.Queues {
		queued += q.Queued
		running += q.Running
	}
	return queued, running
}

func (s *Server) status(ctx context.Context, _ *nothing) (api.Status, error) {
	c := callerOf(ctx)
	view := s.service.View()
	queued, running := totals(view)
	return api.Status{User: c.User, Admin: c.Admin, Policy: s.Policy, Time: timeOf(s.now()), Queued: queued, Running: running, Trouble: view.Trouble}, nil
}

func (s *Server) listNodes(context.Context, *nothing) (api.Nodes, error) {
	list := api.Nodes{Nodes: []api.Node{}}
	for _, n := range s.service.View().Nodes {
		if n.GPUs > 0 || len(n.Holders) > 0 {
			list.Nodes = append(list.Nodes, describeNode(n))
		}
	}
	return list, nil
}

func describeNode(n control.Node) api.Node {
	node := api.Node{Name: n.Name, GPU: n.GPU, GPUs: n.GPUs, Free: n.Usable, State: "ready", Holders: []api.Holder{}}
	for _, h := range n.Holders {
		node.Holders = append(node.Holders, api.Holder(h))
		node.Free = max(0, node.Free-h.GPUs)
	}
	switch {
	case n.GPUs == 0:
		node.State, node.Note = "gone", "it is no longer in the cluster"
	case n.Mark != nil && n.Mark.Until > 0:
		node.State, node.Note = "quarantined", fmt.Sprintf("%s; until %s", n.Mark.Note, timeOf(n.Mark.Until).Format(time.RFC3339))
	case n.Mark != nil && len(n.Holders) > 0:
		node.State, node.Note = "draining", n.Mark.Note
	case n.Mark != nil:
		node.State, node.Note = "drained", n.Mark.Note
	case n.Usable < n.GPUs && n.Busy:
		node.Note = n.Fault
	case n.Usable < n.GPUs:
		node.State, node.Note = "degraded", fmt.Sprintf("%d of its GPUs can be used: %s", n.Usable, n.Fault)
	}
	return node
}

// NodePath names a node in a route. It is exported only so that huma can see it when it is embedded.
type NodePath struct {
	Node string `path:"node"`
}

func (s *Server) drain(ctx context.Context, in *struct {
	NodePath
	Body *api.Drain
}) (api.Node, error) {
	s.audit(ctx, "drain", "node", in.Node)
	note := cmp.Or(cmp.Or(in.Body, &api.Drain{}).Note, "by "+callerOf(ctx).User)
	return s.nodeAfter(in.Node, s.service.Drain(ctx, in.Node, note))
}

func (s *Server) resume(ctx context.Context, in *NodePath) (api.Node, error) {
	s.audit(ctx, "resume", "node", in.Node)
	return s.nodeAfter(in.Node, s.service.Resume(ctx, in.Node))
}

func (s *Server) nodeAfter(name string, err error) (api.Node, error) {
	nodes := s.service.View().Nodes
	if i := slices.IndexFunc(nodes, func(n control.Node) bool { return n.Name == name }); i >= 0 {
		return describeNode(nodes[i]), err
	}
	return describeNode(control.Node{Name: name}), err
}

func (s *Server) listQueues(context.Context, *nothing) (api.Queues, error) {
	view := s.service.View()
	return describeQueues(view.Queues, float64(view.Estimator.Cluster.GPUs())), nil
}

// describeQueues works out who borrows from whom. No GPU belongs to a queue, so loans are in proportion to idle quota and to borrowing.
func describeQueues(queues []control.Queue, total float64) api.Queues {
	const negligible = 1e-9
	result := api.Queues{Queues: []api.Queue{}, Loans: []api.Loan{}, Total: total}
	hasQuotas := slices.ContainsFunc(queues, func(q control.Queue) bool { return q.Quota > 0 })
	var owned, borrowed, idle float64
	for _, q := range queues {
		queue := api.Queue{Name: q.Name, Quota: q.Quota, Used: q.Used, Running: q.Running, Queued: q.Queued}
		if hasQuotas {
			queue.Borrowed = max(0, q.Used-q.Quota)
		}
		result.Queues = append(result.Queues, queue)
		owned += q.Quota
		borrowed += queue.Borrowed
		idle += max(0, q.Quota-q.Used)
	}
	lent := min(idle, borrowed-max(0, total-owned))
	for i := range result.Queues {
		if from := &result.Queues[i]; lent > negligible && from.Quota-from.Used > negligible {
			from.Lent = lent * (from.Quota - from.Used) / idle
			for _, to := range result.Queues {
				if to.Borrowed > negligible {
					result.Loans = append(result.Loans, api.Loan{From: from.Name, To: to.Name, GPUs: from.Lent * to.Borrowed / borrowed})
				}
			}
		}
	}
	return result
}
