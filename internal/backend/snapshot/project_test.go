package snapshot

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/job"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type files map[string]string

// project is a user's folder, and a library outside it.
type project struct {
	*testing.T
	dir, state string
	library    *Library
}

func newProject(t *testing.T, contents files) *project {
	t.Parallel()
	p := &project{T: t, dir: filepath.Join(must(filepath.EvalSymlinks(t.TempDir())), "my project"), state: filepath.Join(t.TempDir(), "it's state")}
	p.library = NewLibrary(filepath.Join(p.state, "snapshots"))
	p.write(contents)
	return p
}

func (p *project) path(name string) string { return filepath.Join(p.dir, name) }

func (p *project) write(contents files) {
	for name, text := range contents {
		must(0, os.MkdirAll(filepath.Dir(p.path(name)), 0o700))
		must(0, os.WriteFile(p.path(name), []byte(strings.ReplaceAll(text, "PROJECT", p.dir)), 0o700))
	}
}

// submit takes a command for the shell, or a list's words with commas between them in square brackets.
func (p *project) submit(workdir, command string, env map[string]string) *job.Spec {
	spec := &job.Spec{Dir: p.path(workdir), Command: []string{"/bin/sh", "-c", command}, Env: map[string]string{"PYTHONPATH": ""}}
	if list, ok := strings.CutPrefix(command, "["); ok {
		spec.Command = strings.Split(strings.TrimSuffix(list, "]"), ", ")
	}
	for name, value := range env {
		spec.Env[name] = strings.ReplaceAll(value, "PROJECT", p.dir)
	}
	must(0, p.library.Take(spec, func() error { return nil }))
	return spec
}

// start returns a worker's output, followed by how it failed if it did.
func (p *project) start(spec *job.Spec) string {
	env := map[string]string{"PYTHONPATH": spec.Env["PYTHONPATH"], "PYTHONUNBUFFERED": "1"}
	command := spec.Command
	if spec.Snapshot != "" {
		command = p.library.Find(spec).Apply(command, spec.Dir, p.state, env)
	}
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = spec.Dir
	cmd.Env = cmd.Environ()
	for name, value := range env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	out, err := cmd.CombinedOutput()
	text := strings.ReplaceAll(strings.TrimSpace(string(out)), p.dir, "PROJECT")
	if err != nil {
		text += "\n" + err.Error()
	}
	return text
}

func (p *project) expect(spec *job.Spec, want string) {
	p.Helper()
	if got := p.start(spec); got != want {
		p.Errorf("it printed\n%s\nand not\n%s", got, want)
	}
}
