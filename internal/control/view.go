package control

import (
	"context"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/store"
	"github.com/motley-scheduler/motley/internal/units"
)

// View is what the store does not say, as of the loop's last pass. It is never changed.
type View struct {
	Revision int64
	// Outdated is closed once there is a later view.
	Outdated  chan struct{}
	Trouble   string // why the last pass failed
	Planner   *Planner
	Nodes     []Node
	Queues    []Queue // those with a quota come first
	Standings map[int64]Standing
	// Graphs is the size of the unfinished jobs' graphs, which are in memory.
	Graphs units.Bytes
}

// Node is a node and its use.
type Node struct {
	Name, GPU    string
	GPUs, Usable int // GPUs is 0 if it has gone
	Fault        string
	Busy         bool // its fault is only that others use it too
	Mark         *store.Mark
	Holders      []Holder
}

// Holder is a job's GPUs on a node.
type Holder struct {
	Job         int64
	Name, Owner string
	GPUs        int
	Stopping    bool
}

// Queue is a queue and its use, in average GPUs.
type Queue struct {
	sched.Queue
	Used            float64
	Running, Queued int
}

// View never waits for the loop.
func (s *Service) View() *View { return s.view.Load() }

func (s *Service) publish(trouble error) {
	l, old := s.loop, s.View()
	v := &View{Planner: l.planner, Standings: l.standings}
	if trouble != nil {
		v.Trouble = trouble.Error()
	}
	if old == nil && trouble != nil || old != nil && (old.Trouble == "") != (trouble == nil) {
		l.OnEvent(Event{Kind: Troubled, Exit: backend.Exit{Failure: v.Trouble}})
		l.revision++
	}
	v.Revision = l.revision
	if old != nil && old.Revision == v.Revision {
		return
	}
	v.Outdated, v.Nodes, v.Queues = make(chan struct{}), l.nodesInUse(), l.queuesInUse()
	for _, t := range l.tasks {
		v.Graphs += units.Bytes(len(t.Spec.Graph))
	}
	s.view.Store(v)
	if old != nil {
		close(old.Outdated)
	}
}

func (l *Loop) nodesInUse() []Node {
	nodes := make([]Node, len(l.cluster.Nodes))
	for i, node := range l.cluster.Nodes {
		nodes[i] = Node{Name: node.Name, GPU: l.cluster.Types[node.Type].Name, GPUs: node.GPUs, Usable: l.usable.Nodes[i].GPUs, Fault: l.faults[node.Name].Why, Busy: l.faults[node.Name].Busy}
		if mark, ok := l.marks[node.Name]; ok {
			nodes[i].Mark = &mark
		} else {
			nodes[i].Usable = max(nodes[i].Usable, l.healthyGPUs(i)) // with what a lender has idle
		}
	}
	for _, t := range l.tasks {
		t.eachHeld(func(a sched.Allocation, stopping bool) {
			for _, share := range a.Shares {
				nodes[share.Node].Holders = append(nodes[share.Node].Holders, Holder{t.ID, t.Spec.Name, t.Owner, share.GPUs, stopping})
			}
		})
	}
	return nodes
}

// queuesInUse is worked out afresh from the gangs, so that no count can drift from them.
func (l *Loop) queuesInUse() (queues []Queue) {
	index := map[string]int{}
	for i, queue := range l.Queues {
		queues, index[queue.Name] = append(queues, Queue{Queue: queue}), i
	}
	for _, t := range l.tasks {
		name := t.Spec.Queue
		if _, known := index[name]; !known {
			queues, index[name] = append(queues, Queue{Queue: sched.Queue{Name: name}}), len(queues)
		}
		q := &queues[index[name]]
		t.eachHeld(func(a sched.Allocation, _ bool) { q.Used += a.Cost(l.cluster, l.worth) })
		if t.State == job.Running {
			q.Running++
		} else if t.State == job.Queued {
			q.Queued++
		}
	}
	return queues
}

// Present is a moment to simulate forward from. Its jobs include those that are not due yet, and its cluster is what is usable.
type Present struct {
	sched.State
	// Unmarked is the cluster with no node drained or quarantined, or nil if none is.
	Unmarked  *cluster.Cluster
	Planner   *Planner
	NewPolicy func() sched.Policy
	Revision  int64
}

// Present waits for a pass, so that it has every job that was submitted before.
func (s *Service) Present(ctx context.Context) (present Present, err error) {
	err = s.do(ctx, nil, func() error {
		l, now := s.loop, s.loop.Clock()
		state, _ := l.state(now)
		state.Cluster, state.Ended = l.usable, nil
		for _, t := range l.tasks {
			if !t.enlisted && !t.State.Ended() && t.Fate == "" && !t.Held && t.unfit == nil {
				later := l.belief(t, now)
				later.Submitted = max(t.Arrives, t.notBefore)
				later.Since = later.Submitted
				state.Jobs = append(state.Jobs, later)
			}
		}
		present = Present{State: *state, Planner: l.planner, NewPolicy: l.NewPolicy, Revision: l.revision}
		if live, ok := l.policy.(sched.Cloner); ok {
			present.NewPolicy = live.Clone().(sched.Cloner).Clone
		}
		if l.lender != nil {
			present.Cluster = l.expectedCluster()
			// When the lender will get to them cannot be told.
			present.Jobs = slices.DeleteFunc(present.Jobs, func(j sched.Job) bool {
				cause := l.standings[int64(j.ID)].Reason.Cause
				return cause == job.InLine || cause == job.BackingOff
			})
		} else if len(l.marks) > 0 {
			present.Unmarked = l.usableWithout(nil)
		}
		return nil
	})
	return present, err
}
