package kubernetes

import (
	"context"
	"crypto/sha256"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/units"
)

// stallAnnotation is on the pods of a job that has a stall_after, in seconds. Only their output is followed.
const stallAnnotation = Group + "/stall-after"

// output is what is known of when a pod last printed.
type output struct {
	lastLine [sha256.Size]byte // with its timestamp
	// The last line was the same at all checks from changed to checked.
	changed, checked time.Time
}

// checkOutput returns a call that reads the last line of a pod's log a few times within its job's stall_after, and otherwise nil.
func (b *Backend) checkOutput(m *member) apiCall {
	const checks, leastGap, mostGap = 4, time.Second, time.Minute
	limit, err := strconv.ParseFloat(m.Annotations[stallAnnotation], 64)
	gap := min(max(leastGap, time.Duration(limit/checks*float64(time.Second))), mostGap)
	p := m.Pod
	if err != nil || !m.live() || !m.started() || !b.due(keyFrom(p), m.output.checked.Add(gap)) {
		return nil
	}
	return func(ctx context.Context) error {
		options := &corev1.PodLogOptions{Container: p.Spec.Containers[0].Name, TailLines: new(int64(1)), Timestamps: true}
		text, err := b.Core.Pods(p.Namespace).GetLogs(p.Name, options).DoRaw(ctx)
		b.mutex.Lock()
		defer b.mutex.Unlock()
		m.output.checked = time.Now()
		// A log that cannot be read is no sign of silence.
		if line := sha256.Sum256(text); err != nil || line != m.output.lastLine {
			m.output.lastLine = line
			m.output.changed = m.output.checked
		}
		b.queue.AddAfter(keyFrom(p), gap)
		return nil
	}
}

// wrote is the Observation's Wrote. It counts only the silence that checks have confirmed.
func (g *podGroup) wrote() (wrote units.Seconds) {
	for _, m := range g.members {
		if m.live() {
			silence := m.output.checked.Sub(m.output.changed)
			wrote = max(wrote, backend.Unix(time.Now().Add(-silence)))
		}
	}
	return wrote
}
