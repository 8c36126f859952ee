package supervisor

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// noRank is the rank of a process whose worker is not known.
const noRank = -1

// pipeID tells a pipe from all others. Its zero value stands for a file that is no pipe.
type pipeID uint64

// process is a worker or one of its descendants, as it was when the machine's processes were listed.
type process struct {
	pid, parent, group int
	rank               int
	args               []string
	exited             bool // and its parent has not waited for it yet
	killed             bool // SIGKILL has ended it, or is about to
	handlesTerm        bool // it catches or ignores SIGTERM
	input              pipeID
	outputs            [2]pipeID // standard output and standard error
	children           tree
}

// tree is some processes, each with its descendants.
type tree []*process

// all lists each process before its children.
func (t tree) all() tree {
	all := slices.Clone(t)
	for i := 0; i < len(all); i++ {
		all = append(all, all[i].children...)
	}
	return all
}

func (t tree) has(matches func(*process) bool) bool { return slices.ContainsFunc(t.all(), matches) }

// is compares processes of different listings.
func (p *process) is(other *process) bool { return p.pid == other.pid }

func (p *process) program() string {
	if len(p.args) == 0 {
		return ""
	}
	return strings.TrimPrefix(filepath.Base(p.args[0]), "-") // a login shell has the dash
}

func (p *process) isShell() bool {
	return slices.Contains([]string{"sh", "ash", "dash", "bash", "ksh", "mksh", "zsh", "csh", "tcsh", "fish"}, p.program())
}

// isKnownFilter knows the programs that output is usually piped to.
func (p *process) isKnownFilter() bool {
	return slices.Contains([]string{"tee", "cat", "grep", "sed", "awk", "tr", "cut", "sort", "split", "pv", "gzip", "bzip2", "xz", "zstd"}, p.program())
}

func (p *process) signal(sig syscall.Signal) {
	_ = syscall.Kill(p.pid, sig) // it may have gone
}

// processes lists the part's processes. It notes their groups, by which they are still known once their parents have gone.
func (s *supervisor) processes() (roots tree) {
	listed := listProcesses()
	s.listed = len(listed)
	byID := map[int]*process{}
	for _, p := range listed {
		byID[p.pid] = p
	}
	for _, p := range listed {
		_, inGroup := s.groups[p.group]
		parent := byID[p.parent]
		switch {
		case p.parent == os.Getpid() || p.parent == 1 && inGroup:
			roots = append(roots, p)
		case parent != nil:
			parent.children = append(parent.children, p)
		}
	}
	for group := range s.groups {
		// A group whose members cannot be listed stands in for them. A signal to its negative ID reaches all.
		if !slices.ContainsFunc(listed, func(p *process) bool { return p.group == group }) {
			roots = append(roots, &process{pid: -group, group: group})
		}
	}
	for _, root := range roots {
		root.rank = noRank
		if rank, ok := s.ranks[root.pid]; ok {
			root.rank = rank
		} else if rank, ok := s.groups[root.group]; ok {
			root.rank = rank
		}
	}
	for _, p := range roots.all() {
		p.describe()
		for _, child := range p.children {
			child.rank = p.rank
		}
		if p.group == p.pid && !p.exited {
			s.groups[p.group] = p.rank
		}
	}
	return roots
}
