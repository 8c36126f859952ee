package motley

import "github.com/motley-scheduler/motley/internal/units"

// pace is how often jobs arrive and end.
type pace struct {
	last    units.Seconds
	quiet   units.Seconds // since the last event
	elapsed units.Seconds // this and events fade with every event
	events  float64
	running int
	started bool
}

func (p *pace) observe(now units.Seconds, eventful bool, running int) {
	const fade = 0.97
	if p.started {
		p.quiet += now - p.last
	}
	p.last, p.running, p.started = now, running, true
	if eventful {
		p.elapsed = fade * (p.elapsed + p.quiet)
		p.events = fade*p.events + 1
		p.quiet = 0
	}
}

// gap is the usual time between events.
func (p *pace) gap() units.Seconds { return p.elapsed / units.Seconds(max(1, p.events)) }
