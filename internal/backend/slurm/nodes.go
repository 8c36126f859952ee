package slurm

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/sched/capacity"
)

// device is a Slurm node's GPUs of one type, which Motley counts as a node.
type device struct{ host, gres string }

// nodes is one reading of the GPUs in the chosen partitions. It is never changed.
type nodes struct {
	cluster    *cluster.Cluster
	partitions []string
	each       []node            // as in the cluster
	names      map[device]string // Motley's
	// others has the GPUs there that Motley does not use. Their Type is -1.
	others []node
	notes  []string
}

type node struct {
	cluster.Node
	device
	partitions []string // of the chosen ones
	taken      int      // by other Slurm jobs
	unusable   string
}

// readNodes reads scontrol's text. ours has the GPUs that Motley's own jobs held at the time.
func readNodes(text string, partitions []string, settings Settings, ours map[device]int) (*nodes, error) {
	listed, err := importer.ReadScontrol(input.NewFile("scontrol show node", text))
	if err != nil {
		return nil, err
	}
	n := &nodes{cluster: &cluster.Cluster{}, partitions: partitions, names: map[device]string{}}
	withGPUs := map[string]bool{}
	for _, host := range listed {
		for _, partition := range host.Partitions {
			withGPUs[partition] = withGPUs[partition] || len(host.GPUs) > 0
		}
		host.Partitions = slices.DeleteFunc(host.Partitions, func(p string) bool { return !slices.Contains(partitions, p) })
		if len(host.Partitions) > 0 {
			n.add(host, settings, ours)
		}
	}
	maps.DeleteFunc(withGPUs, func(_ string, has bool) bool { return !has })
	if len(withGPUs) == 0 {
		return nil, errors.New("scontrol shows no node with GPUs among its GRES; to run jobs on this machine, leave out the Slurm settings")
	}
	for _, partition := range partitions {
		if !withGPUs[partition] {
			return nil, fmt.Errorf("no node of the Slurm partition %s has GPUs; choose among %s with --slurm-partition",
				input.Quote(partition), strings.Join(slices.Sorted(maps.Keys(withGPUs)), ", "))
		}
	}
	return n, nil
}

func (n *nodes) add(host importer.SlurmNode, settings Settings, ours map[device]int) {
	note := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(n.notes, text) {
			n.notes = append(n.notes, text)
		}
	}
	for _, gpus := range importer.Identify(host.Node, settings.Catalog, settings.Names) {
		d := device{host.Name, gpus.Name}
		switch {
		case gpus.LeftOut != "":
			note("%s is left out: %s", gpus.Label, gpus.LeftOut)
			n.others = append(n.others, node{Node: cluster.Node{Type: -1}, device: d})
			continue
		case !gpus.Type.HasFigures():
			note("%s is not in the catalog, so its speed is guessed and memory is not checked; say what it is with --gpu-name %[1]s=TYPE", gpus.Label)
		case len(gpus.Could) > 1:
			note("%s is taken to be %s; if it is %s, say so with --gpu-name %[1]s=TYPE", gpus.Label, gpus.Could[0], strings.Join(gpus.Could[1:], " or "))
		}
		name := host.Name
		if len(host.GPUs) > 1 {
			name += "-" + gpus.Label
		}
		unusable := host.Unusable
		if unusable != "" && host.Reason != "" {
			unusable += " (" + host.Reason + ")"
		}
		n.cluster.AddNode(cluster.Node{Name: name, GPUs: gpus.Count, Network: gpus.Type.UsualNetwork(gpus.Count), Host: host.Host}, gpus.Type)
		n.names[d] = name
		n.each = append(n.each, node{n.cluster.Nodes[len(n.each)], d, host.Partitions, max(0, gpus.InUse-ours[d]), unusable})
	}
}

// groups joins the shares that differ only in their nodes.
func (n *nodes) groups(shares []capacity.Asked, avoid []string) (groups []group) {
	for _, share := range shares {
		i := slices.IndexFunc(n.each, func(c node) bool { return c.Name == share.Node })
		if i < 0 {
			return nil
		}
		g := group{GRES: n.each[i].gres, Nodes: 1, GPUs: share.GPUs, Options: n.optionsForType(n.each[i], avoid)}
		if share.Exact {
			g.Options = []string{"--partition=" + strings.Join(n.each[i].partitions, ","), "--nodelist=" + n.each[i].host}
		}
		if same := slices.IndexFunc(groups, func(o group) bool { return o.GRES == g.GRES && o.GPUs == g.GPUs && slices.Equal(o.Options, g.Options) }); same >= 0 {
			groups[same].Nodes++
		} else {
			groups = append(groups, g)
		}
	}
	return groups
}

// optionsForType returns the options that, with a node's GRES, allow any node of its type. A cluster may give unlike GPUs one name, or none.
func (n *nodes) optionsForType(like node, avoid []string) []string {
	var partitions, excluded []string
	for _, other := range slices.Concat(n.each, n.others) {
		if other.gres == like.gres && other.Type == like.Type && !slices.Contains(avoid, other.Name) {
			partitions = append(partitions, other.partitions...)
		} else if other.gres == like.gres || like.gres == "" {
			excluded = append(excluded, other.host)
		}
	}
	partitions = slices.DeleteFunc(slices.Clone(n.partitions), func(p string) bool { return !slices.Contains(partitions, p) })
	options := []string{"--partition=" + strings.Join(partitions, ",")}
	if len(excluded) > 0 {
		options = append(options, "--exclude="+strings.Join(slices.Compact(excluded), ","))
	}
	return options
}

// Inventory implements backend.Backend. A drained node's GPUs can be used for as long as they are held.
func (b *Backend) Inventory() backend.Inventory {
	defer b.lock()()
	held := capacity.Stock{Loans: b.loans()}.Held()
	inventory := backend.Inventory{Cluster: b.nodes.cluster, Faults: map[string]backend.Fault{}}
	for _, n := range b.nodes.each {
		fault := backend.Fault{Usable: max(n.GPUs-n.taken, held[n.Name].GPUs), Busy: true}
		fault.Why = fmt.Sprint("other Slurm jobs hold ", n.GPUs-fault.Usable)
		if n.unusable != "" {
			fault = backend.Fault{Usable: held[n.Name].GPUs, Why: "in Slurm it is " + n.unusable}
		}
		if fault.Usable < n.GPUs {
			inventory.Faults[n.Name] = fault
		}
	}
	return inventory
}
