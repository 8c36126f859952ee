package control

import (
	"reflect"
	"slices"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
)

// hearHello takes in what a script says of itself. A gang that stands by may be the first to find a limit.
func (l *Loop) hearHello(t *task, g *gang, report job.Report) {
	if g != t.standby {
		l.progress(t, g)
	}
	t.Learn(g.Generation, report)
	l.reconsider(t)
	l.announceLimits(t)
}

// announceLimits tells of each limit once.
func (l *Loop) announceLimits(t *task) {
	limits := t.Limits()
	news := slices.DeleteFunc(slices.Clone(limits), func(limit plan.Limit) bool {
		return slices.ContainsFunc(t.announced, func(told plan.Limit) bool { return reflect.DeepEqual(limit, told) })
	})
	t.announced = limits
	if len(news) > 0 {
		l.OnEvent(Event{Kind: Limited, Job: t.Record, Limits: news})
	}
}
