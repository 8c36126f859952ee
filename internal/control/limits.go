package control

import (
	"reflect"
	"slices"

	"github.com/motley-scheduler/motley/internal/job"
	"github.com/motley-scheduler/motley/internal/plan"
)

// hearHello takes in what a script says of itself. A gang that stands by may be the first to find a limit.
func (l *Loop) hearHello(t *task, g *gang, report job.Report) {
	before := t.Abilities
	g.Greeted = true
	t.Learn(g.Generation, report)
	if g != t.standby {
		l.progress(t, g)
	} else if reflect.DeepEqual(before, t.Abilities) {
		return // a new decision would count the whole restart again, and might call off a move that is nearly made
	}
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
