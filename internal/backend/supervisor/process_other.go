//go:build !linux

package supervisor

import (
	"errors"
	"os"
	"syscall"
)

func workerAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// Only Linux lets a process adopt its descendants. Elsewhere, orphans are known by their process groups.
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
