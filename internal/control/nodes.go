package control

import (
	"cmp"
	"maps"
	"slices"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/sched"
	"github.com/motley-scheduler/motley/internal/store"
)

// nodes is what the loop knows of the cluster.
type nodes struct {
	planner *Planner // for the inventory's cluster
	// cluster is the inventory's, followed by nodes with no GPUs for those that have gone from under a gang.
	cluster *cluster.Cluster
	index   map[string]int
	// usable is cluster less its faults and marks, and less what a lender has not granted.
	usable *cluster.Cluster
	worth  []float64
	faults map[string]backend.Fault
	marks  map[string]store.Mark
	// strikes has, for each node, the jobs that have failed there since any last made progress, and the witness that each counts as.
	strikes map[string]map[int64]string
}

// survey takes in changes to the inventory, and the ends of quarantines.
func (l *Loop) survey() {
	for name, mark := range l.marks {
		if mark.Until > 0 && l.Clock() >= mark.Until {
			_ = l.mark(name, nil) // the next pass tries again
		}
	}
	inventory := l.Backend.Inventory()
	rebuilt := l.planner == nil || inventory.Cluster != l.planner.Cluster
	if !rebuilt && maps.Equal(inventory.Faults, l.faults) {
		return
	}
	l.faults = inventory.Faults
	if rebuilt {
		c := inventory.Cluster.Clone()
		l.planner, l.cluster, l.index = NewPlanner(inventory.Cluster, l.Queues, l.Profile), c, map[string]int{}
		l.planner.budget = l.stock.Budget
		l.planner.setPace(l.pace.applied)
		l.worth, l.ended, l.usable = sched.NewQuotas(c).Worth, nil, nil
		for i, node := range c.Nodes {
			l.index[node.Name] = i
		}
		l.policy = nil
		for _, t := range l.tasks {
			l.place(t)
		}
	}
	l.recount()
}

// nodeNamed returns a node's index, and makes up the node if it has gone.
func (l *Loop) nodeNamed(name, gpu string) int {
	if i, ok := l.index[name]; ok {
		return i
	}
	c := l.cluster.Clone() // a view may be reading the old one
	c.Add(name, cluster.GPU{Name: gpu}, 0, cluster.DefaultNetwork)
	if len(c.Types) > len(l.worth) {
		l.worth = append(slices.Clip(l.worth), 1)
	}
	l.cluster, l.index[name], l.policy = c, len(c.Nodes)-1, nil
	l.usable = l.usableWithout(l.marks)
	return l.index[name]
}

// usableWithout returns the cluster less its faults and these marked nodes.
func (l *Loop) usableWithout(marks map[string]store.Mark) *cluster.Cluster {
	if l.lender != nil {
		return l.held(marks).within(l.cluster)
	}
	c := l.cluster.Clone()
	for i := range c.Nodes {
		c.Nodes[i].GPUs = l.healthyGPUs(i)
		if _, marked := marks[c.Nodes[i].Name]; marked {
			c.Nodes[i].GPUs = 0
		}
	}
	return c
}

// healthyGPUs returns a node's GPUs less its fault.
func (l *Loop) healthyGPUs(i int) int {
	node := l.cluster.Nodes[i]
	if fault, ok := l.faults[node.Name]; ok {
		return max(0, min(node.GPUs, fault.Usable))
	}
	return node.GPUs
}

// recount works out what can be used. Starts that were promised on nodes that have shrunk are off.
func (l *Loop) recount() {
	c, before := l.usableWithout(l.marks), cmp.Or(l.usable, l.cluster)
	for _, t := range l.tasks {
		if slices.ContainsFunc(t.wantedGangs(), func(a sched.Allocation) bool {
			return slices.ContainsFunc(a.Shares, func(s sched.Share) bool { return c.Nodes[s.Node].GPUs < before.Nodes[s.Node].GPUs })
		}) {
			t.wantWhatIsHeld()
		}
	}
	l.usable, l.stale = c, true
	l.revision++
}

// mark takes a node out of use or, given nil, puts it back.
func (l *Loop) mark(name string, mark *store.Mark) error {
	if err := l.Store.SetMark(name, mark); err != nil {
		return err
	}
	delete(l.marks, name)
	if mark != nil {
		l.marks[name] = *mark
	}
	delete(l.strikes, name)
	if l.cluster != nil {
		l.recount()
	}
	return nil
}
