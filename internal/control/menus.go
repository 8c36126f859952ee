package control

import (
	"cmp"
	"reflect"
	"slices"
	"sync/atomic"

	"github.com/motley-scheduler/motley/internal/estimate"
	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/sched"
)

// menuMaker remakes jobs' menus on another goroutine after a change of nodes, which for a long queue takes seconds.
type menuMaker struct {
	// estimator is for the present cluster.
	estimator atomic.Pointer[estimate.Estimator]
	// answers is set while a batch is under way, and is closed after its last. It has room for them all.
	answers chan menuRequest
}

func (e *env) estimator() *estimate.Estimator { return e.menus.estimator.Load() }

// menuRequest has what a menu is made from and, once it is answered, the outcome.
type menuRequest struct {
	task    *task // other goroutines use only its Config
	version int
	spec    *job.Spec
	ceiling int
	known   plan.Experience
	running []job.Place

	by   *estimate.Estimator
	menu *estimate.Menu
	err  error
}

func (t *task) menuRequest() menuRequest {
	r := menuRequest{task: t, version: t.menuVersion, spec: t.Spec, ceiling: t.ceiling, known: t.Experience}
	r.known.Speeds = slices.Clone(t.Speeds) // which each report changes in place
	for _, a := range t.all() {
		if ruledOut := a.standsBy() && t.Abilities.Alters(a.Plan()); a.Stop == nil && !ruledOut {
			r.running = append(r.running, a.Place)
		}
	}
	return r
}

func (r menuRequest) answer(e *estimate.Estimator) menuRequest {
	r.by = e
	r.menu, r.err = r.task.menuFor(e, r.spec.AtMost(cmp.Or(r.ceiling, r.spec.MaxGPUs)), r.known, r.running...)
	if r.err != nil && r.ceiling > 0 { // it is better to wait for the quota than to fail for want of memory
		r.ceiling = 0
		return r.answer(e)
	}
	return r
}

// menuFor is the estimator's menu, unless the policy would never start the job. Any goroutine may call it.
func (c *Config) menuFor(e *estimate.Estimator, spec *job.Spec, known plan.Experience, running ...job.Place) (*estimate.Menu, error) {
	menu, err := e.Menu(spec, known, running...)
	if err != nil || len(menu.Sizes) > 0 {
		return menu, err
	}
	if _, mixes := c.NewPolicy().(sched.Mixer); !mixes {
		return nil, spec.Places["gpus"].Refuse(
			"the job can run only on GPUs of several types, which this policy does not join", "change gpus or plan, or use the default policy")
	}
	return menu, nil
}

// refresh hands out the menus that are ready. Once a batch is over, it starts one for the menus that are out of date.
func (m *menuMaker) refresh(tasks []*task) {
	for m.answers != nil {
		select {
		case answer, more := <-m.answers:
			if !more {
				m.answers = nil
			} else if answer.isCurrent() {
				answer.task.setMenu(answer)
			}
		default:
			return
		}
	}
	var requests []menuRequest
	for _, t := range tasks {
		if t.menuBy != m.estimator.Load() && !t.Ending() {
			requests = append(requests, t.menuRequest())
		}
	}
	if len(requests) == 0 {
		return
	}
	answers := make(chan menuRequest, len(requests))
	m.answers = answers
	go func() {
		defer close(answers)
		for _, r := range requests {
			answers <- r.answer(m.estimator.Load())
		}
	}()
}

// isCurrent reports whether the job has neither been replanned nor changed its workers since the request.
func (r menuRequest) isCurrent() bool {
	return r.version == r.task.menuVersion && reflect.DeepEqual(r.running, r.task.menuRequest().running)
}
