package fake

import (
	"github.com/motley-scheduler/motley/internal/backend"
	"github.com/motley-scheduler/motley/internal/job"
)

// Say has a gang report what its program would not.
func (b *Backend) Say(id backend.GangID, reports ...job.Report) {
	defer b.lock()()
	g := b.find(id)
	g.reports = append(g.reports, reports...)
}

// End ends a gang as its program would not.
func (b *Backend) End(id backend.GangID, exit backend.Exit) {
	defer b.lock()()
	b.end(b.find(id), exit)
}

// Freeze has a gang do nothing more until it is killed.
func (b *Backend) Freeze(id backend.GangID) {
	defer b.lock()()
	b.find(id).frozen = true
}

// Ready reports whether the gang has loaded its checkpoint.
func (g *Run) Ready() bool { return g.ready }
