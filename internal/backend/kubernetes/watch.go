package kubernetes

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// CacheOptions limits a cache to the fields that are read. It spans the cluster, since a watch of
// each namespace would let one that lost its Role keep all others from starting.
func CacheOptions() cache.Options {
	own, _ := labels.Parse(JobLabel) // it is valid
	return cache.Options{ByObject: map[client.Object]cache.ByObject{
		&corev1.Pod{}:     {Transform: Transform(slimPod)},
		&corev1.Node{}:    {Transform: Transform(slimNode)},
		&corev1.Service{}: {Label: own, Transform: cache.TransformStripManagedFields()},
	}}
}

// Transform makes a cache's transform.
func Transform[T any](slim func(T) T) func(any) (any, error) {
	return func(object any) (any, error) {
		if typed, ok := object.(T); ok {
			return slim(typed), nil
		}
		return object, nil
	}
}

func slimMeta(m *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: m.Name, Namespace: m.Namespace, UID: m.UID, ResourceVersion: m.ResourceVersion, Labels: m.Labels,
		CreationTimestamp: m.CreationTimestamp, DeletionTimestamp: m.DeletionTimestamp, DeletionGracePeriodSeconds: m.DeletionGracePeriodSeconds,
	}
}

func slimNode(n *corev1.Node) *corev1.Node {
	return &corev1.Node{ObjectMeta: slimMeta(&n.ObjectMeta), Spec: n.Spec, Status: corev1.NodeStatus{Allocatable: n.Status.Allocatable, Conditions: n.Status.Conditions}}
}

// slimPod has in Overhead all the devices that the pod holds.
func slimPod(p *corev1.Pod) *corev1.Pod {
	slim := &corev1.Pod{
		ObjectMeta: slimMeta(&p.ObjectMeta), Status: corev1.PodStatus{Phase: p.Status.Phase},
		Spec: corev1.PodSpec{NodeName: p.Spec.NodeName, Overhead: devices(&p.Spec)},
	}
	if p.Labels[JobLabel] == "" {
		slim.Labels = nil
		return slim
	}
	slim.Annotations = maps.Clone(p.Annotations)
	maps.DeleteFunc(slim.Annotations, func(name, _ string) bool { return !strings.HasPrefix(name, Group) })
	// A webhook may have added containers.
	main := max(0, slices.IndexFunc(p.Spec.Containers, func(c corev1.Container) bool { return slices.Contains(c.Command, givenPath) }))
	name, status := p.Spec.Containers[main].Name, p.Status
	slim.Spec.Containers, slim.Spec.TerminationGracePeriodSeconds = []corev1.Container{{Name: name}}, p.Spec.TerminationGracePeriodSeconds
	slim.Status = corev1.PodStatus{
		Phase: status.Phase, Reason: status.Reason, Message: status.Message, Conditions: status.Conditions, InitContainerStatuses: status.InitContainerStatuses,
		ContainerStatuses: slices.DeleteFunc(slices.Clone(status.ContainerStatuses), func(c corev1.ContainerStatus) bool { return c.Name != name }),
	}
	return slim
}

// devices counts as kube-scheduler does: containers and sidecars add up, and each other init container runs beside the sidecars before it.
func devices(spec *corev1.PodSpec) corev1.ResourceList {
	lasting, most := map[corev1.ResourceName]int64{}, map[corev1.ResourceName]int64{}
	for name, amount := range spec.Overhead {
		most[name] = amount.Value()
	}
	for i, c := range slices.Concat(spec.InitContainers, spec.Containers) {
		for name, amount := range c.Resources.Requests {
			most[name] = max(most[name], lasting[name]+amount.Value())
			if i >= len(spec.InitContainers) || c.RestartPolicy != nil {
				lasting[name] += amount.Value()
			}
		}
	}
	var held corev1.ResourceList
	for name, count := range most {
		if isDevice(name) && count > 0 {
			held = over(held, corev1.ResourceList{name: *resource.NewQuantity(count, resource.DecimalSI)})
		}
	}
	return held
}

// change is how an object came to be seen.
type change int

const (
	updated change = iota
	deleted
	// created is this process's own news, which the informer may have overtaken.
	created
)

// Open returns a backend once it has seen all that there is. It works until ctx ends. The cache must have CacheOptions, and be started.
func Open(ctx context.Context, objects cache.Informers, config Config) (*Backend, error) {
	b := &Backend{Config: config, queue: NewQueue[key](), changed: make(chan struct{}, 1), gangs: map[int64]map[int]*gang{}}
	b.nodes = nodes{known: map[string]node{}, foreign: map[string]map[types.UID]corev1.ResourceList{}, outdated: true}
	as := map[bool]change{false: updated, true: deleted}
	err := Each([]func() error{
		func() error {
			return Watch(ctx, objects, &corev1.Node{}, func(n *corev1.Node, gone bool) { b.seeNode(n, as[gone]) })
		},
		func() error {
			return Watch(ctx, objects, &corev1.Pod{}, func(p *corev1.Pod, gone bool) { b.seePod(p, as[gone]) })
		},
		func() error {
			return Watch(ctx, objects, &corev1.Service{}, func(s *corev1.Service, gone bool) { b.seeService(s, as[gone]) })
		},
	}, func(watch func() error) error { return watch() })
	if err != nil {
		return nil, err
	}
	b.mutex.Lock()
	for _, generations := range b.gangs {
		for _, g := range generations {
			// Nothing tells pods that were never made from pods that ran and were deleted.
			g.began = g.began || len(g.members) == 0
		}
	}
	b.mutex.Unlock()
	go Work(ctx, b.queue, b.Logger, b.reconcile)
	return b, nil
}

// isSame is false for an object that was made again while the watch was broken, or relabelled out of its gang.
func isSame(before, now metav1.Object) bool {
	switch before.(type) {
	case *corev1.Pod, *corev1.Service:
		for _, label := range []string{JobLabel, uidLabel, generationLabel, partLabel} {
			if before.GetLabels()[label] != now.GetLabels()[label] {
				return false
			}
		}
	}
	return before.GetUID() == now.GetUID()
}

func keyFrom(object metav1.Object) (k key) {
	k.job, _ = strconv.ParseInt(object.GetLabels()[JobLabel], 10, 64) // no job has the number 0
	k.generation, _ = strconv.Atoi(object.GetLabels()[generationLabel])
	return k
}

// gangFor returns the gang that an object is part of, or nil if it is of no job that this scheduler has.
func (b *Backend) gangFor(object metav1.Object, what change) *gang {
	k, layout := keyFrom(object), []place{}
	owns := func(o Owner) bool {
		return o.Namespace == object.GetNamespace() && string(o.UID) == object.GetLabels()[uidLabel]
	}
	if g := b.gang(k); g != nil && owns(g.owner) {
		return g
	} else if g != nil || k.generation < 1 || what == deleted {
		return nil
	}
	owner, known := b.Jobs.Owner(k.job)
	if !known || !owns(owner) || json.Unmarshal([]byte(object.GetAnnotations()[layoutAnnotation]), &layout) != nil || len(layout) == 0 {
		return nil
	}
	g := b.addGang(k, owner)
	g.layout = layout
	return g
}

func (b *Backend) seeService(s *corev1.Service, what change) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	g := b.gangFor(s, what)
	if g == nil || g.service != nil && (g.service.UID == s.UID) == (what != deleted) {
		return
	}
	g.service, g.serviceGone = s, what == deleted
	b.queue.Add(g.key)
	b.wake()
}

func (b *Backend) seePod(p *corev1.Pod, what change) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	g := b.gangFor(p, what)
	part, err := strconv.Atoi(p.Labels[partLabel])
	if g == nil || err != nil || part < 0 || part >= len(g.layout) || g.members[part] != nil && g.members[part].UID != p.UID {
		b.seeForeign(p, what)
		return
	}
	if g.members[part] == nil {
		g.members[part] = &member{}
	} else if what == created {
		return
	}
	m := g.members[part]
	m.Pod, m.gone = p, what == deleted
	_ = json.Unmarshal([]byte(p.Annotations[wordAnnotation]), &m.word) // a word that was spoilt is said again
	if m.word.Stop != nil {
		g.tighten(new(*m.word.Stop))
	}
	g.began = g.began || m.word.Begin && m.started()
	b.queue.Add(g.key)
	if !m.live() {
		b.wake()
	}
}
