package kubernetes

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/kubernetes/pod"
	"github.com/motley-scheduler/motley/internal/units"
)

const (
	callTimeout = 30 * time.Second
	// stuckTimeout is for a pod that is known to be stuck. A start's own timeout has to allow for pulling an image.
	stuckTimeout = time.Minute
	// peerGrace is for the pods that outlast a failed one.
	peerGrace units.Seconds = 10
	// relayTime is the longest that a kubelet should take to show a pod its word.
	relayTime = 90 * time.Second
)

// errand is a call to the API server. It is made without the mutex.
type errand func(context.Context) error

// agenda is what to do about a gang now, and when to look again.
type agenda struct {
	errands []errand
	again   time.Duration // 0 for when something changes
}

// due reports whether a time has come, and otherwise has the gang looked at then.
func (a *agenda) due(at time.Time) bool {
	wait := time.Until(at)
	if wait > 0 && (a.again == 0 || wait < a.again) {
		a.again = wait
	}
	return wait <= 0
}

func (a *agenda) add(e errand) { a.errands = append(a.errands, e) }

func (b *Backend) reconcile(ctx context.Context, k key) (err error) {
	var todo agenda
	b.mutex.Lock()
	if g := b.gang(k); g != nil {
		b.plan(g, &todo)
	}
	b.mutex.Unlock()
	if todo.again > 0 {
		b.queue.AddAfter(k, todo.again)
	}
	return together(ctx, todo.errands)
}

func together(ctx context.Context, errands []errand) error {
	return Each(errands, func(do errand) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return do(ctx)
	})
}

func (b *Backend) plan(g *gang, todo *agenda) {
	switch {
	case g.launch != nil:
		todo.add(func(ctx context.Context) error { return b.create(ctx, g) })
		return
	case g.retired && g.isGone():
		b.dropGang(g)
		return
	case !g.began && g.refusal == "":
		g.refusal = b.whyWithdraw(g, todo)
	}
	withdrawn := !g.began && g.refusal != ""
	if g.began {
		g.followFirstEnd()
	}
	word := pod.Word{Begin: g.began || g.allUp(), Stop: g.stop}
	// From the first word to begin, the gang cannot be taken back.
	g.began = g.began || word.Begin && !withdrawn
	for _, m := range g.members {
		b.planMember(m, word, withdrawn || g.forgotten, todo)
		b.checkOutput(m, todo)
	}
	if service := g.service; g.hasService() && (g.retired || withdrawn && !g.anyLive()) {
		todo.add(func(ctx context.Context) error {
			err := b.Core.Services(service.Namespace).Delete(ctx, service.Name, *metav1.NewPreconditionDeleteOptions(string(service.UID)))
			return b.unlessGone(err, g.key, &g.serviceGone)
		})
	}
}

func (g *gang) allUp() bool {
	return len(g.members) == len(g.layout) && !slices.ContainsFunc(g.all(), func(m *member) bool { return !m.live() || !m.started() })
}

// whyWithdraw is empty while a gang may still begin.
func (b *Backend) whyWithdraw(g *gang, todo *agenda) string {
	if g.stop != nil {
		return "it was stopped before it began"
	} else if !g.hasService() {
		return "its Service was deleted"
	}
	made := g.service.CreationTimestamp.Time
	for part := range g.layout {
		switch m := g.members[part]; {
		case m == nil:
			return "its launch was cut short"
		case !m.live() || m.DeletionTimestamp != nil:
			return fmt.Sprintf("pod %s ended before the gang began: %s", m.Name, cmp.Or(m.trouble(), "it was deleted"))
		case (m.unschedulable() != nil || m.misdescribed()) && todo.due(made.Add(min(stuckTimeout, b.StartTimeout))):
			g.notForNodes = m.misdescribed()
			return g.obstacle()
		}
	}
	if !g.allUp() && todo.due(made.Add(b.StartTimeout)) {
		return fmt.Sprintf("after %s, %s", b.StartTimeout, g.obstacle())
	}
	return ""
}

// followFirstEnd stops the rest of a gang when a pod is being deleted, or has ended other than by finishing its work.
func (g *gang) followFirstEnd() {
	for part := range g.layout {
		m := g.members[part]
		// After an interruption, a shell that SIGTERM ended is among the failures, and the other pods may still be saving.
		if outcome, ok := m.outcome(); ok && len(outcome.Failures) > 0 && !outcome.Interrupted || !ok && !m.live() {
			g.stopWithin(peerGrace)
		} else if outcome.Interrupted || m.live() && m.DeletionTimestamp != nil {
			g.stopWithin(units.Seconds(*m.Spec.TerminationGracePeriodSeconds))
		}
	}
}

// planMember leaves a pod that has ended in place, for its log.
func (b *Backend) planMember(m *member, word pod.Word, unwanted bool, todo *agenda) {
	if m.gone {
		return
	}
	p, k := m.Pod, keyFrom(m.Pod)
	remove := func(grace int64) {
		if asked := p.DeletionGracePeriodSeconds; asked == nil || *asked > grace {
			todo.add(func(ctx context.Context) error {
				options := metav1.DeleteOptions{GracePeriodSeconds: &grace, Preconditions: metav1.NewUIDPreconditions(string(p.UID))}
				return b.unlessGone(b.Core.Pods(p.Namespace).Delete(ctx, p.Name, options), k, &m.gone)
			})
		}
	}
	switch since, down := b.downSince(p); {
	case m.live() && down && b.LostAfter > 0 && todo.due(since.Add(b.LostAfter)):
		b.Logger.Warn("a pod on a lost node is taken to have ended", "pod", p.Namespace+"/"+p.Name, "node", p.Spec.NodeName)
		remove(0) // with no grace, the API server does not wait for the kubelet
	case unwanted:
		remove(*p.Spec.TerminationGracePeriodSeconds) // its workers may have begun a moment ago, and a pod without any goes at once
	case !m.live():
	case word.Stop != nil && todo.due(time.UnixMilli(int64(1000*(word.Stop.Asked+word.Stop.Grace))).Add(relayTime)):
		remove(1)
	case word.Begin && !m.word.Begin || word.Stop != nil && (m.word.Stop == nil || *m.word.Stop != *word.Stop):
		todo.add(func(ctx context.Context) error { return b.unlessGone(b.tell(ctx, p, word), k, &m.gone) })
	}
}

func (b *Backend) tell(ctx context.Context, p *corev1.Pod, word pod.Word) error {
	patch := map[string]any{"metadata": map[string]any{"uid": p.UID, "annotations": map[string]string{wordAnnotation: asJSON(word)}}}
	_, err := b.Core.Pods(p.Namespace).Patch(ctx, p.Name, types.MergePatchType, []byte(asJSON(patch)), metav1.PatchOptions{})
	return err
}

func asJSON(value any) string {
	text, _ := json.Marshal(value) // plain fields cannot fail
	return string(text)
}

// unlessGone covers for an informer that missed both an object's coming and its going. One that has only
// not caught up yet still brings the object's last state, so it gets a moment first.
func (b *Backend) unlessGone(err error, k key, gone *bool) error {
	const catchUp = 5 * time.Second
	if !apierrors.IsNotFound(err) {
		return err
	}
	time.AfterFunc(catchUp, func() {
		b.mutex.Lock()
		defer b.mutex.Unlock()
		*gone = true
		b.queue.Add(k)
	})
	return nil
}

// create makes a gang's objects. If one is refused, the rest are withdrawn.
func (b *Backend) create(ctx context.Context, g *gang) error {
	b.mutex.Lock()
	launch, layout := g.launch, g.layout
	b.mutex.Unlock()
	err := b.createObjects(ctx, launch, g.owner, layout)
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil // the next process finds what there is
	}
	b.mutex.Lock()
	defer b.mutex.Unlock()
	g.launch = nil
	if err != nil {
		g.refusal, g.notForNodes = err.Error(), true
		g.overQuota = apierrors.IsForbidden(err) && strings.Contains(g.refusal, "exceeded quota") // only the words tell
	}
	b.queue.Add(g.key)
	b.wake()
	return nil
}

func (b *Backend) createObjects(ctx context.Context, launch *backend.Launch, owner Owner, layout []place) error {
	template, err := b.Jobs.Template(ctx, launch.Job)
	if err != nil {
		return err
	}
	o := objects{Config: &b.Config, launch: launch, owner: owner, layout: layout, template: template}
	if o.made, err = b.Core.Services(owner.Namespace).Create(ctx, o.service(), metav1.CreateOptions{}); err != nil {
		return err
	}
	b.seeService(o.made, created)
	if _, err := b.Core.Secrets(owner.Namespace).Create(ctx, o.secret(), metav1.CreateOptions{}); err != nil {
		return err
	}
	var errands []errand
	for part := range layout {
		errands = append(errands, func(ctx context.Context) error {
			p, err := b.Core.Pods(owner.Namespace).Create(ctx, o.pod(part), metav1.CreateOptions{})
			if err == nil {
				b.seePod(slimPod(p), created)
			}
			return err
		})
	}
	return together(ctx, errands)
}
