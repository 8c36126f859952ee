package kubernetes

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// atOnce is how many calls one piece of work has under way.
const atOnce = 16

// Watch returns once see has been shown every object of a kind. It goes on to show it each change.
func Watch[T client.Object](ctx context.Context, objects cache.Informers, kind T, see func(object T, gone bool)) error {
	informer, err := objects.GetInformer(ctx, kind)
	if err != nil {
		return err
	}
	handler, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) { see(object.(T), false) },
		UpdateFunc: func(before, object any) {
			if !isSame(before.(T), object.(T)) {
				see(before.(T), true)
			}
			see(object.(T), false)
		},
		DeleteFunc: func(object any) {
			if missed, ok := object.(toolscache.DeletedFinalStateUnknown); ok {
				object = missed.Obj
			}
			see(object.(T), true)
		},
	})
	if err == nil && !toolscache.WaitForCacheSync(ctx.Done(), handler.HasSynced) {
		return ctx.Err()
	}
	return err
}

// NewQueue returns a queue whose failures are tried again, at least twice a minute.
func NewQueue[K comparable]() workqueue.TypedRateLimitingInterface[K] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[K](100*time.Millisecond, 30*time.Second))
}

// Work does what a queue holds until ctx ends.
func Work[K comparable](ctx context.Context, queue workqueue.TypedRateLimitingInterface[K], log *slog.Logger, do func(context.Context, K) error) {
	context.AfterFunc(ctx, queue.ShutDown)
	var workers sync.WaitGroup
	for range atOnce {
		workers.Go(func() {
			for k, closed := queue.Get(); !closed && ctx.Err() == nil; k, closed = queue.Get() {
				if err := do(ctx, k); err == nil {
					queue.Forget(k)
				} else if ctx.Err() == nil {
					log.Warn("a change failed, and will be tried again", "error", err)
					queue.AddRateLimited(k)
				}
				queue.Done(k)
			}
		})
	}
	workers.Wait()
}

// Each does something to all items, several at once, and returns the first error.
func Each[T any](items []T, do func(T) error) error {
	var calls errgroup.Group
	calls.SetLimit(atOnce)
	for _, item := range items {
		calls.Go(func() error { return do(item) })
	}
	return calls.Wait()
}
