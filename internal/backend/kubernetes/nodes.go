package kubernetes

import (
	"maps"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/cluster/importer"
	"github.com/motley-scheduler/motley/internal/units"
)

// nodes is what there is to run on.
type nodes struct {
	known map[string]node
	// foreign has the pods, other than this backend's, that hold devices.
	foreign map[types.UID]*corev1.Pod
	// inventory is as last returned, and resources has what to request on each of its nodes.
	inventory backend.Inventory
	resources map[string]corev1.ResourceName
	outdated  bool
}

// node has no gpus if it is not for Motley's use.
type node struct {
	gpu             cluster.GPU
	gpus, available int
	resource        corev1.ResourceName
	host            cluster.Host
	labels          map[string]string
	unusable        string
	downSince       time.Time // zero while it is ready
}

func (b *Backend) readNode(from *corev1.Node) node {
	n := node{labels: from.Labels, downSince: from.CreationTimestamp.Time}
	for _, c := range from.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
			n.downSince = time.Time{}
		} else if c.Type == corev1.NodeReady && !c.LastTransitionTime.IsZero() {
			n.downSince = c.LastTransitionTime.Time
		}
	}
	switch taint := slices.IndexFunc(from.Spec.Taints, b.isUntolerated); {
	case !labels.SelectorFromSet(b.NodeSelector).Matches(labels.Set(from.Labels)):
		return n
	case !n.downSince.IsZero():
		n.unusable = "it is not ready"
	case from.Spec.Unschedulable:
		n.unusable = "it is cordoned"
	case taint >= 0:
		n.unusable = "it has the taint " + from.Spec.Taints[taint].ToString()
	}
	allocatable := map[string]string{}
	for name, amount := range from.Status.Allocatable {
		allocatable[string(name)] = amount.String()
	}
	described := importer.FromKubernetes(from.Labels, allocatable)
	for _, found := range importer.Identify(described, b.Catalog, b.GPUNames) {
		if found.LeftOut == "" {
			n.available = min(found.Count, cluster.MaxGPUsPerNode)
			n.resource = corev1.ResourceName(found.Resource)
		} else if found.Form != importer.Withheld {
			continue
		}
		n.gpu = found.Type
		n.gpus = min(n.gpus+found.Count, cluster.MaxGPUsPerNode)
		n.host = described.Host
	}
	return n
}

func (b *Backend) isUntolerated(taint corev1.Taint) bool {
	return taint.Effect != corev1.TaintEffectPreferNoSchedule && !slices.Contains(b.Tolerate, taint.Key)
}

func (b *Backend) seeNode(from *corev1.Node, gone bool) {
	n := b.readNode(from)
	b.mutex.Lock()
	defer b.mutex.Unlock()
	before, known := b.known[from.Name]
	b.known[from.Name] = n
	if gone {
		delete(b.known, from.Name)
	} else if known && reflect.DeepEqual(before, n) {
		return
	}
	b.outdated = true
	b.Notify()
	if !gone && before.downSince.Equal(n.downSince) {
		return
	}
	for _, generations := range b.groups {
		for _, g := range generations {
			if slices.ContainsFunc(g.layout, func(p placement) bool { return p.Node == from.Name }) {
				b.queue.Add(g.key)
			}
		}
	}
}

func (b *Backend) seeForeign(p *corev1.Pod, gone bool) {
	holds := !gone && p.Spec.NodeName != "" && len(p.Spec.Overhead) > 0 && !hasEnded(p)
	if holds != (b.foreign[p.UID] != nil) {
		b.outdated = true
		b.Notify()
	}
	delete(b.foreign, p.UID)
	if holds {
		b.foreign[p.UID] = p
	}
}

// Inventory implements backend.Backend.
func (b *Backend) Inventory() backend.Inventory {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	if !b.outdated {
		return b.inventory
	}
	b.outdated = false
	b.resources = map[string]corev1.ResourceName{}
	c := &cluster.Cluster{}
	faults := map[string]backend.Fault{}
	taken := map[string]int{}
	for _, p := range b.foreign {
		taken[p.Spec.NodeName] += int(p.Spec.Overhead.Name(b.known[p.Spec.NodeName].resource, "").Value())
	}
	for _, name := range slices.Sorted(maps.Keys(b.known)) {
		n := b.known[name]
		if n.gpus == 0 {
			continue
		}
		c.AddNode(cluster.Node{Name: name, GPUs: n.gpus, Network: n.gpu.UsualNetwork(n.gpus), Host: n.host}, n.gpu)
		b.resources[name] = n.resource
		if fault := n.fault(taken[name]); fault.Usable < n.gpus {
			faults[name] = fault
		}
	}
	if reflect.DeepEqual(c, b.inventory.Cluster) {
		c = b.inventory.Cluster
	}
	b.inventory = backend.Inventory{Cluster: c, Faults: faults, ColdStarts: true}
	return b.inventory
}

func (n node) fault(taken int) backend.Fault {
	switch {
	case n.unusable != "":
		return backend.Fault{Why: n.unusable}
	case taken > 0:
		return backend.Fault{Usable: max(0, n.available-taken), Why: "other pods hold " + units.Plural(taken, "GPU"), Busy: n.available == n.gpus}
	}
	return backend.Fault{Usable: n.available, Why: "the rest are not allocatable"}
}
