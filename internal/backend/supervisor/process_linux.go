package supervisor

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

func workerAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// adoptOrphans makes this process the parent of any descendant whose own parent exits, so that
// even one that left its process group is waited for.
func adoptOrphans() {
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) // without it, process groups still cover most
}

// dropStart frees the space of a file's first bytes, and leaves the rest where it is.
func dropStart(file *os.File, size int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size)
}

// reserve allocates a range of the file on its disk, and leaves its size as it is.
func reserve(file *os.File, offset, length int64) error {
	return unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, offset, length)
}

// listProcesses returns all of the machine's, with what is cheap to read.
func listProcesses() (listed []*process) {
	// These are the numbers of the fields in proc_pid_stat(5).
	const state, parent, group, pending, ignored, caught, exitCode = 3, 4, 5, 31, 33, 34, 52
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		p := &process{pid: pid}
		stat := p.read("stat")
		// The state follows the name, which is in brackets and may hold anything.
		fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
		if len(fields) <= exitCode-state {
			continue
		}
		number := func(field int) int {
			n, _ := strconv.Atoi(fields[field-state])
			return n
		}
		includes := func(field int, sig syscall.Signal) bool { return number(field)&(1<<(sig-1)) != 0 }
		p.parent, p.group = number(parent), number(group)
		p.exited = fields[0] == "Z"
		p.killed = includes(pending, syscall.SIGKILL) || number(exitCode) == int(syscall.SIGKILL)
		p.handlesTerm = includes(caught, syscall.SIGTERM) || includes(ignored, syscall.SIGTERM)
		listed = append(listed, p)
	}
	return listed
}

// describe adds what listProcesses left out.
func (p *process) describe() {
	p.args = strings.Split(strings.TrimSuffix(p.read("cmdline"), "\x00"), "\x00")
	p.input = pipeAt(p.path("fd/0"))
	p.outputs = [2]pipeID{pipeAt(p.path("fd/1")), pipeAt(p.path("fd/2"))}
}

func (p *process) path(name string) string { return fmt.Sprintf("/proc/%d/%s", p.pid, name) }

// read returns nothing once the process has gone, which it may at any moment.
func (p *process) read(name string) string {
	text, _ := os.ReadFile(p.path(name))
	return string(text)
}

// pipeAt reads a link of /proc without following it, since that could wait for a file server.
func pipeAt(link string) (id pipeID) {
	target, _ := os.Readlink(link)
	_, _ = fmt.Sscanf(target, "pipe:[%d]", &id) // any other file leaves it zero
	return id
}

func pipeOf(file *os.File) pipeID { return pipeAt(fmt.Sprint("/proc/self/fd/", file.Fd())) }

// reads reports whether the process has the reading end of a pipe open.
func (p *process) reads(pipe pipeID) bool {
	if p.input == pipe {
		return true
	}
	links, _ := filepath.Glob(p.path("fd/*")) // the pattern is valid
	for _, link := range links {
		// A link's permissions are those that its file was opened with.
		if info, err := os.Lstat(link); err == nil && info.Mode()&0o400 != 0 && pipeAt(link) == pipe {
			return true
		}
	}
	return false
}

// openOutput opens a reading end of one of its outputs.
func (p *process) openOutput(index int) (*os.File, error) {
	return os.OpenFile(p.path(fmt.Sprint("fd/", 1+index)), os.O_RDONLY|syscall.O_NONBLOCK, 0)
}

// getenv returns a variable as it was when the process began its program.
func (p *process) getenv(name string) string {
	_, rest, _ := strings.Cut("\x00"+p.read("environ"), "\x00"+name+"=")
	value, _, _ := strings.Cut(rest, "\x00")
	return value
}

func (p *process) threadNames() (names []string) {
	paths, _ := filepath.Glob(p.path("task/*/comm")) // the pattern is valid
	for _, path := range paths {
		name, _ := os.ReadFile(path) // a thread may exit at any moment
		names = append(names, strings.TrimSpace(string(name)))
	}
	return names
}

func (p *process) cgroups() string { return p.read("cgroup") }
