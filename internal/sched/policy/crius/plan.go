package crius

import (
	"slices"

	"github.com/motley-scheduler/motley/internal/sched/policy/paper"
)

// plan gives cells to jobs, counting GPUs by type. Nodes are found once it is complete.
type plan struct {
	*paper.Budget
	members []*member // in the order in which they are served
}

// move gives a job a cell, or nil.
func (p *plan) move(m *member, to *cell) {
	m.cell = to
	p.Give(m.index, to)
}

func (p *plan) running() (jobs int) {
	for _, m := range p.members {
		if m.cell != nil {
			jobs++
		}
	}
	return jobs
}

// admit starts each waiting job in turn, by a search or else by reclaiming.
func (p *plan) admit(depth int) {
	refused := map[**cell]bool{} // by the address of a job's list of cells, which like jobs share
	for at, m := range p.members {
		if m.cell != nil || len(m.cells) == 0 || refused[&m.cells[0]] {
			continue
		}
		if p.start(m, depth) || p.reclaim(m, p.members[at+1:]) {
			clear(refused)
		} else {
			refused[&m.cells[0]] = true
		}
	}
}

func (p *plan) start(m *member, depth int) bool {
	moves, _ := p.fit(m, depth)
	for _, step := range moves {
		p.move(step.member, step.to)
	}
	return moves != nil
}

// reclaim starts a job as it asked, if it fits without the later opportunistic jobs. The latest of
// those are suspended, as many as must be.
func (p *plan) reclaim(m *member, later []*member) bool {
	var suspended []move
	for _, other := range later {
		if other.opportunistic && other.cell != nil {
			suspended = append(suspended, move{member: other, to: other.cell})
			p.move(other, nil)
		}
	}
	started := p.start(m, 0)
	for _, back := range suspended {
		if back.to.GPUs <= p.Free[back.to.Type] {
			p.move(back.member, back.to)
		}
	}
	return started
}

// fit returns the moves that start a job for the greatest gain in throughput, which may be negative,
// or nil. They take at most depth downgrades, the newcomer's own included, and end with its start.
func (p *plan) fit(newcomer *member, depth int) (moves []move, gain float64) {
	start, home := noMove, false
	for c, to := range newcomer.cells {
		steps := newcomer.distance(to)
		if steps > depth || !newcomer.opensWith(c) || to.GPUs > p.Free[to.Type] {
			continue
		}
		home = home || steps == 0
		if throughput := newcomer.throughput(to); throughput > start.gain {
			start = move{newcomer, to, throughput}
		}
	}
	gain = start.gain
	if start.to != nil {
		moves = []move{start}
	}
	if home || depth == 0 {
		return moves, gain
	}
	for _, step := range p.downgrades(newcomer.homeType) {
		if step.to == nil {
			continue
		}
		from := step.member.cell
		p.move(step.member, step.to)
		if rest, more := p.fit(newcomer, depth-1); rest != nil && step.gain+more > gain {
			moves, gain = slices.Insert(rest, 0, step), step.gain+more
		}
		p.move(step.member, from)
	}
	return moves, gain
}

// downgrades returns the cheapest halving of a large job on each type, and the best move of a job
// off the crowded type to another with room.
func (p *plan) downgrades(crowded int) []move {
	largest := make([]int, len(p.Free))
	for _, m := range p.members {
		if m.cell != nil && m.cell.GPUs > largest[m.cell.Type] && m.half() != nil {
			largest[m.cell.Type] = m.cell.GPUs
		}
	}
	steps := slices.Repeat([]move{noMove}, len(p.Free)+1)
	room := slices.Max(p.Free)
	for _, m := range p.members {
		if m.cell == nil {
			continue
		}
		if 2*m.cell.GPUs >= largest[m.cell.Type] {
			if half := m.half(); half != nil {
				steps[m.cell.Type].consider(m, half)
			}
		}
		if m.cell.GPUs <= room && (crowded == anyType || m.cell.Type == crowded) {
			p.retype(m, &steps[len(p.Free)])
		}
	}
	return steps
}

func (p *plan) retype(m *member, best *move) {
	for _, to := range m.cells {
		if to.GPUs == m.cell.GPUs && to.Type != m.cell.Type && to.GPUs <= p.Free[to.Type] {
			best.consider(m, to)
		}
	}
}

// upgrade makes the one doubling or change of type that fits and gains most, if any gains.
func (p *plan) upgrade() bool {
	var best move
	for _, m := range p.members {
		if m.cell == nil {
			continue
		}
		p.retype(m, &best)
		for _, to := range m.cells {
			if added := to.GPUs - m.cell.GPUs; to.Type == m.cell.Type && added > 0 && added <= min(m.cell.GPUs, p.Free[to.Type]) {
				best.consider(m, to)
			}
		}
	}
	if best.to != nil {
		p.move(best.member, best.to)
	}
	return best.to != nil
}
