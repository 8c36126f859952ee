package kube

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/backend/kubernetes"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/store"
)

const stateKey = "state.json"

// state is what belongs to no job. Its JSON form is in the installation's Secret.
type state struct {
	Version int `json:"version"`
	// LastID keeps a deleted job's number, and so its workers' tokens, from passing to another.
	LastID int64 `json:"last_id"`
	store.Settings
}

type kept struct {
	sync.Mutex
	state
}

func (h *home) keep(change func(*state)) error {
	h.kept.Lock()
	defer h.kept.Unlock()
	next := h.kept.state
	change(&next)
	next.Version = formatVersion
	text, _ := json.Marshal(next) // plain fields cannot fail
	patch, _ := json.Marshal(map[string]any{"data": map[string][]byte{stateKey: text}})
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if _, err := h.core.Secrets(h.namespace).Patch(ctx, h.name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("the Secret %s/%s cannot be written: %w", h.namespace, h.name, err)
	}
	h.kept.state = next
	return nil
}

// SaveSettings implements store.Origin.
func (h *home) SaveSettings(settings store.Settings) error {
	return h.keep(func(s *state) { s.Settings = settings })
}

// reserve returns the first of so many numbers that no job has ever had.
func (h *home) reserve(count int) (first int64, err error) {
	if count > 0 {
		err = h.keep(func(s *state) { first, s.LastID = s.LastID+1, s.LastID+int64(count) })
	}
	return first, err
}

// restore fills the store from the cluster, and opens the backend.
func (h *home) restore(ctx context.Context) error {
	secret, err := h.core.Secrets(h.namespace).Get(ctx, h.name, metav1.GetOptions{})
	if text := secret.Data[stateKey]; err == nil && text != nil {
		err = json.Unmarshal(text, &h.kept.state)
		if h.kept.Version > formatVersion {
			err = errNewerFormat
		}
	}
	if err != nil {
		return fmt.Errorf("the Secret %s/%s: %w", h.namespace, h.name, err)
	}
	if err := h.store.CopyOf(h, h.kept.Settings); err != nil {
		return err
	}
	if h.signingKey, err = h.store.SigningKey(); err != nil {
		return err
	}
	err = kubernetes.Watch(ctx, h.cache, &TrainingJob{}, func(object *TrainingJob, gone bool) {
		if slices.Contains(h.namespaces, object.Namespace) {
			h.see(object, gone)
		} else if !gone {
			h.seeStray(object)
		}
	})
	if err != nil {
		return err
	}
	arrivals, err := h.numbered(ctx)
	if err != nil {
		return err
	}
	h.number(arrivals)
	config := h.Controller.backend
	config.Jobs = h
	if h.backend, err = kubernetes.Open(ctx, h.cache, config); err != nil {
		return err
	}
	for _, a := range arrivals {
		h.backend.Stored(a.ID, a.recorded)
		h.kept.LastID = max(h.kept.LastID, a.ID)
	}
	return h.copyIn(arrivals)
}

// numbered returns the jobs that an earlier leader took in. It reads past the cache, whose first list may be a little old.
func (h *home) numbered(ctx context.Context) (arrivals []*arrival, err error) {
	var objects []*TrainingJob
	for _, namespace := range h.namespaces {
		var list TrainingJobList
		if err := h.live.List(ctx, &list, client.InNamespace(namespace)); err != nil {
			return nil, err
		}
		for i := range list.Items {
			if object := &list.Items[i]; object.Status.ID > 0 {
				objects = append(objects, object)
			}
		}
	}
	// A resource that was copied with its status is left for the intake, as a new job.
	slices.SortStableFunc(objects, func(a, b *TrainingJob) int {
		return cmp.Or(cmp.Compare(a.Status.ID, b.Status.ID), a.CreationTimestamp.Compare(b.CreationTimestamp.Time))
	})
	for _, object := range slices.CompactFunc(objects, func(a, b *TrainingJob) bool { return a.Status.ID == b.Status.ID }) {
		a, err := h.revive(object)
		if err != nil {
			return nil, fmt.Errorf("TrainingJob %s/%s: %w", object.Namespace, object.Name, err)
		}
		arrivals = append(arrivals, a)
	}
	return arrivals, nil
}

// revive fails a job that can no longer be read, so that one resource cannot keep the controller from starting.
func (h *home) revive(object *TrainingJob) (*arrival, error) {
	spec, unread := readSpec(object)
	owner, key := h.submitter(object)
	p, err := unpack(object.Status.Record)
	if errors.Is(err, errNewerFormat) {
		return nil, err
	} else if err != nil {
		p = packed{Record: job.NewRecord(spec, owner, backend.Unix(object.CreationTimestamp.Time))}
	}
	r, e := p.Record, h.see(object, false)
	r.ID, r.Spec, r.Samples, spec.GPUTypes = object.Status.ID, spec, p.Samples, p.GPUTypes
	e.status, e.refused, e.samples = object.Status, p.Refused, slices.Clone(p.Samples)
	e.remember(r, essence(r))
	if object.Status.Checkpoints != "" { // one that was restored from a backup has a new UID
		e.owner.Folder = path.Dir(object.Status.Checkpoints)
	}
	if err = cmp.Or(err, unread); err != nil && r.Fate == "" {
		r.Fate, r.Failure, r.Since = job.Failed, describeRefusal(object, err), min(r.Since, backend.Now())
	}
	return &arrival{entry: e, Copied: store.Copied{Record: r, Key: key}}, nil
}
