package supervisor

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/motley-scheduler/motley/internal/job"
)

// lingerTime is how long a filter or a wrapper has to end by itself, once what it served has gone.
const lingerTime = 2 * time.Second

// termination tracks which of a part's processes have been signalled. A SIGTERM to all at once would take
// from a trainer what it needs to save: its data loaders, and the readers of its output.
type termination struct {
	// signalled has the children that each process had when it was sent SIGTERM, by process ID.
	signalled map[int]tree
	// needed is when each filter and wrapper was last seen to serve another process.
	needed map[int]time.Time
	// paused has the shells that were sent SIGSTOP, parents first.
	paused []*process
}

// terminate sends SIGTERM to the processes whose turn has come. It is called until all have gone.
func (s *supervisor) terminate() {
	roots := s.pauseShells(func(*process) bool { return true })
	s.holdOutputs(roots)
	for _, p := range s.due(roots) {
		s.signalled[p.pid] = p.children
		p.signal(syscall.SIGTERM)
	}
	// A parent that ended first would leave its paused children's group to be sent SIGHUP.
	for _, shell := range slices.Backward(s.paused) {
		shell.signal(syscall.SIGCONT)
	}
	s.paused = nil
	maps.DeleteFunc(s.signalled, func(pid int, _ tree) bool { return syscall.Kill(pid, 0) != nil }) // its ID may go to another
}

// pauseShells keeps the chosen shells that are due from starting another command. It returns a listing with all that they have started.
func (s *supervisor) pauseShells(chosen func(*process) bool) tree {
	for {
		roots := s.processes()
		before := len(s.paused)
		for _, p := range s.due(roots) {
			if p.isShell() && chosen(p) && !slices.ContainsFunc(s.paused, p.is) {
				p.signal(syscall.SIGSTOP)
				s.paused = append(s.paused, p)
			}
		}
		if len(s.paused) == before || s.overdue() {
			return roots
		}
	}
}

// pausedCommandsHaveExited reports whether some shells are paused, and each would go on to its next command if it were not.
func (t *termination) pausedCommandsHaveExited(roots tree) bool {
	return len(t.paused) > 0 && !roots.has(func(p *process) bool {
		return slices.ContainsFunc(t.paused, p.is) && !p.children.has(func(command *process) bool { return command.exited })
	})
}

// onePipeline matches shell text with no second command.
var onePipeline = regexp.MustCompile(`^(?:>&|\|[^|]|[^;&|\n])*\s*$`)

// hasNextCommand is false only for a shell that is sure to exit with its present command.
func hasNextCommand(shell *process) bool {
	return len(shell.args) < 3 || shell.args[1] != "-c" || !onePipeline.MatchString(shell.args[2])
}

// due returns the processes to signal now, parents first.
func (t *termination) due(roots tree) (due []*process) {
	var visit func(*process)
	visit = func(p *process) {
		if p.exited || t.sparesAsFilter(p, roots) {
			return
		}
		_, signalled := t.signalled[p.pid]
		if !signalled && !t.sparesAsWrapper(p) {
			due = append(due, p)
		}
		for _, child := range p.children {
			if !t.leavesToParent(p, child) {
				visit(child)
			}
		}
	}
	for _, root := range roots {
		visit(root)
	}
	return due
}

// sparesAsFilter leaves a later stage of a pipeline, such as tee, to read to the end of its input.
func (t *termination) sparesAsFilter(p *process, roots tree) bool {
	mayBeTrainer := p.handlesTerm && !p.isKnownFilter()
	if p.input == 0 || mayBeTrainer {
		return false
	}
	feeds := func(writer *process) bool { return slices.Contains(writer.outputs[:], p.input) }
	_, seen := t.needed[p.pid]
	// A writer among its own descendants would be spared with it, and never end.
	return t.lingers(p, !seen || roots.has(feeds) && !p.children.has(feeds))
}

// sparesAsWrapper leaves a wrapper to exit with its command.
func (t *termination) sparesAsWrapper(p *process) bool {
	return isWrapper(p) && t.lingers(p, len(p.children) > 0)
}

// lingers reports whether a process is needed now, or was within lingerTime.
func (t *termination) lingers(p *process, needed bool) bool {
	if needed {
		t.needed[p.pid] = time.Now()
	}
	return time.Since(t.needed[p.pid]) < lingerTime
}

// isWrapper recognises the programs that do harm in passing SIGTERM on: they send it again, to a whole group, or with a deadline of their own.
func isWrapper(p *process) bool {
	_, isLauncher := job.LauncherOf(p.args)
	return isLauncher || slices.Contains([]string{"timeout", "gtimeout", "uv"}, p.program())
}

// leavesToParent reports whether a child is the business of a parent that handles SIGTERM, for as long as that lives.
func (t *termination) leavesToParent(parent, child *process) bool {
	earlier, signalled := t.signalled[parent.pid]
	switch {
	case !parent.handlesTerm || isWrapper(parent):
		return false
	case signalled && !slices.ContainsFunc(earlier, child.is):
		return true // it may be part of the save
	case parent.isShell():
		return false
	}
	// The parent is a trainer, unless a program below it may be one and the parent only waits for that.
	return !tree{child}.has(func(p *process) bool { return p.handlesTerm && p.group == parent.group && !isWorkerOf(p, parent) })
}

// isWorkerOf recognises data loaders: forks of the parent, and processes that Python's multiprocessing has started.
func isWorkerOf(p, parent *process) bool {
	return slices.Equal(p.args, parent.args) || slices.ContainsFunc(p.args, func(arg string) bool { return strings.HasPrefix(arg, "from multiprocessing.") })
}
