package supervisor

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// killLag is how long after the kernel has counted a kill a shell may take to pass on its victim's status.
	killLag = 3 * sweepEvery
	// victimLag is how long a worker may take to fail after one of its processes began to die. Freeing much memory is slow.
	victimLag = time.Minute
)

// oomWatch tells whether the kernel has killed one of the part's processes for lack of host memory. Only the kernel's
// log names the victim, and that is usually for root. But anyone may read a cgroup's count of such kills, which rises
// just before the SIGKILL is sent. Other jobs may share the cgroup, so a rise counts only if a process of this one dies by SIGKILL with it.
type oomWatch struct {
	root    string // of the file system
	cgroups string // this process's, as /proc lists them
	counter string // the path of the file with the count
	kills   int
	// rose is when the count last rose, and victimSeen when it last did while a process of the part was dying.
	rose, victimSeen time.Time
}

func newOOMWatch(root string) *oomWatch {
	cgroups, _ := os.ReadFile(filepath.Join(root, "proc/self/cgroup")) // only Linux has any of these files
	w := &oomWatch{root: root, cgroups: string(cgroups)}
	for _, counter := range append(cgroupCounters(w.cgroups), machineCounter) {
		if w.follow(counter) {
			break
		}
	}
	return w
}

const machineCounter = "proc/vmstat"

// cgroupCounters returns the files that may count a cgroup's kills, the narrowest first. A cgroup without the memory controller
// is counted in an ancestor's, and a container may have its own mounted as the root.
func cgroupCounters(cgroups string) (counters []string) {
	mount, name := "sys/fs/cgroup", "memory.events"
	var cgroup string
	for line := range strings.Lines(cgroups) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, path, _ := strings.Cut(rest, ":")
		if slices.Contains(strings.Split(controllers, ","), "memory") { // version 1
			mount, name = "sys/fs/cgroup/memory", "memory.oom_control"
			cgroup = path
			break
		} else if controllers == "" {
			cgroup = path
		}
	}
	for dir := filepath.Join("/", cgroup); ; dir = filepath.Dir(dir) {
		counters = append(counters, filepath.Join(mount, dir, name))
		if dir == "/" {
			return counters
		}
	}
}

// follow counts from now on in this file, and reports whether it has a count.
func (w *oomWatch) follow(counter string) (ok bool) {
	w.counter = counter
	w.kills, ok = w.read()
	return ok
}

func (w *oomWatch) read() (kills int, ok bool) {
	text, _ := os.ReadFile(filepath.Join(w.root, w.counter)) // a missing file has no count
	for line := range strings.Lines(string(text)) {
		if count, found := strings.CutPrefix(line, "oom_kill "); found {
			kills, err := strconv.Atoi(strings.TrimSpace(count))
			return kills, err == nil
		}
	}
	return 0, false
}

// widenIfMoved falls back on the whole machine's count once a process has moved to another cgroup, as under systemd-run.
func (w *oomWatch) widenIfMoved(roots tree) {
	moved := func(p *process) bool {
		cgroups := p.cgroups()
		return !p.exited && cgroups != "" && cgroups != w.cgroups
	}
	if w.counter != machineCounter && roots.has(moved) {
		w.follow(machineCounter)
	}
}

// update lists the part's processes only if the count has risen.
func (w *oomWatch) update(list func() tree) {
	kills, _ := w.read()
	if kills <= w.kills {
		return
	}
	w.kills = kills
	w.rose = time.Now()
	if list().has(func(p *process) bool { return p.killed }) {
		w.victimSeen = w.rose
	}
}

// explains reports whether a worker that has just failed did so for lack of host memory.
func (w *oomWatch) explains(bySIGKILL bool) bool {
	return time.Since(w.victimSeen) < victimLag || bySIGKILL && time.Since(w.rose) < killLag
}
