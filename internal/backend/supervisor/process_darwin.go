package supervisor

import (
	"encoding/binary"
	"errors"
	"os"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// listProcesses returns all of the machine's, with what is cheap to read.
func listProcesses() (listed []*process) {
	const zombie = 5 // SZOMB
	all, _ := unix.SysctlKinfoProcSlice("kern.proc.all")
	for _, info := range all {
		listed = append(listed, &process{
			pid: int(info.Proc.P_pid), parent: int(info.Eproc.Ppid), group: int(info.Eproc.Pgid),
			args:        []string{unix.ByteSliceToString(info.Proc.P_comm[:])},
			exited:      info.Proc.P_stat == zombie,
			handlesTerm: (info.Proc.P_sigcatch|info.Proc.P_sigignore)&(1<<(syscall.SIGTERM-1)) != 0,
		})
	}
	return listed
}

// describe adds what listProcesses left out. Pipes cannot be seen here, so the usual filters are taken to read what the rest of their worker writes.
func (p *process) describe() {
	if args := arguments(p.pid); args != nil {
		p.args = args
	}
	pipe := pipeID(1 + p.rank - noRank)
	if p.isKnownFilter() {
		p.input = pipe
	} else if !p.isShell() {
		p.outputs[0] = pipe
	}
}

// arguments reads a count, the program's path, padding, and then the arguments.
func arguments(pid int) []string {
	const countBytes = 4
	raw, err := unix.SysctlRaw("kern.procargs2", pid)
	if err != nil || len(raw) < countBytes {
		return nil
	}
	_, rest, _ := strings.Cut(string(raw[countBytes:]), "\x00")
	words := strings.Split(strings.TrimLeft(rest, "\x00"), "\x00")
	return words[:min(len(words), int(binary.NativeEndian.Uint32(raw)))]
}

func workerAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// Only Linux lets a process adopt its descendants. Here, orphans are known by their process groups.
func adoptOrphans() {}

func dropStart(*os.File, int64) error      { return errors.ErrUnsupported }
func reserve(*os.File, int64, int64) error { return errors.ErrUnsupported }

// These need Linux's /proc.
func pipeOf(*os.File) pipeID                      { return 0 }
func (*process) reads(pipeID) bool                { return false }
func (*process) openOutput(int) (*os.File, error) { return nil, errors.ErrUnsupported }
func (*process) getenv(string) string             { return "" }
func (*process) threadNames() []string            { return nil }
func (*process) cgroups() string                  { return "" }
