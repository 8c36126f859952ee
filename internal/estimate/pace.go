package estimate

import (
	"cmp"
	"math"
	"sync"

	"github.com/motley-scheduler/motley/internal/plan"
	"github.com/motley-scheduler/motley/internal/units"
)

// pace corrects the guessed speed of a job that has not run by how far off the guesses were for those that
// have. Otherwise, where steps take a tenth of the guess, a short new job would seem longer than a long old one.
type pace struct {
	mutex   sync.Mutex
	logs    float64 // the sum of each job's measured step over its guessed one, as logarithms
	jobs    int
	applied float64 // their mean, when it last moved by much
}

// LearnPace takes in the first measured step of a job with no model.
func (e *Estimator) LearnPace(measured, guessed units.Seconds) {
	// Below this change, new menus for every waiting job are not worth their time.
	const leastChange = 0.2
	p := e.pace
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.logs += math.Log(float64(measured / guessed))
	p.jobs++
	if mean := p.logs / float64(p.jobs); math.Abs(mean-p.applied) > leastChange {
		p.applied = mean
	}
}

// correct returns a menu of guesses at the usual pace. Like jobs share a menu, and so its corrected form.
func (p *pace) correct(m *Menu) *Menu {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if m.pace != p.applied {
		first := m.Entries[0]
		m.pace, m.paced = p.applied, m.Fit([]plan.Measurement{{Shape: first.Shape, Step: first.Step * units.Seconds(math.Exp(p.applied))}})
	}
	return cmp.Or(m.paced, m)
}
