package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/reference"
)

const module = "github.com/motley-scheduler/motley"

var (
	checkout = must(filepath.Abs(filepath.Join("..", "..")))
	release  = strings.TrimSpace(read(checkout, "python/motley/VERSION"))
)

// environmentWithoutMotley has nothing that leads to the checkout, or to a developer's own server.
func environmentWithoutMotley() []string {
	return slices.DeleteFunc(os.Environ(), regexp.MustCompile(`^(PYTHONPATH=|MOTLEY_|GIT_)`).MatchString)
}

// user is someone in a folder outside the checkout, with a Python that has PyTorch but not Motley.
type user struct {
	*testing.T
	home string
	env  []string
}

func newUser(t *testing.T) *user {
	python := reference.Python(t)
	u := &user{T: t, home: must(filepath.EvalSymlinks(parallelDir(t)))}
	u.env = append(environmentWithoutMotley(), "PATH="+u.path("venv/bin")+":"+os.Getenv("PATH"), "CGO_ENABLED=0",
		"GOFLAGS="+os.Getenv("GOFLAGS")+" -trimpath -modcacherw", "PIP_NO_INDEX=1", "PIP_NO_CACHE_DIR=1", "GIT_CONFIG_GLOBAL="+os.DevNull)
	u.run(python, "-m", "venv", "--without-pip", "venv")
	installed := u.run(python, "-c", `import sys; print(*(p for p in sys.path if p.endswith("-packages")), sep="\n")`)
	write(u.python("-c", `import sysconfig; print(sysconfig.get_path("purelib"))`), "torch.pth", installed)
	return u
}

func (u *user) path(name string) string { return filepath.Join(u.home, name) }

// run returns what a command printed, and fails the test if it fails.
func (u *user) run(program string, args ...string) string {
	u.Helper()
	var problems strings.Builder
	cmd := exec.CommandContext(u.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = u.home, u.env, &problems
	out, err := cmd.Output()
	if err != nil {
		u.Fatalf("%s: %v\n%s%s", cmd, err, out, &problems)
	}
	return strings.TrimSpace(string(out))
}

func (u *user) python(args ...string) string {
	u.Helper()
	return u.run(u.path("venv/bin/python"), args...)
}

// pipInstall borrows the setuptools that came with PyTorch, and so needs no network.
func (u *user) pipInstall(what string) {
	u.Helper()
	u.python("-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed", "--no-build-isolation", what)
	got := u.python("-c", `import importlib.metadata as m, importlib.util as u; print(m.version("motley"), u.find_spec("motley").origin)`)
	if !strings.HasPrefix(got, release+" "+u.path("venv")) {
		u.Fatalf("the package is %s, want %s in the new environment", got, release)
	}
}

// commit puts the checkout's files, as they now are, in a new repository. The checkout need not be one itself.
func (u *user) commit() (repository, commit string) {
	u.run("git", "init", "--quiet", "--bare", "--initial-branch=main", "motley.git")
	git := func(args ...string) string {
		return u.run("git", append([]string{"-C", checkout, "--git-dir", u.path("motley.git"), "--work-tree", checkout}, args...)...)
	}
	git("add", ".gitignore", "LICENSE", "README.md", "CHANGELOG.md", "go.mod", "go.sum", "cmd", "deploy", "docs", "examples", "internal", "python", "scripts")
	git("-c", "user.name=Motley", "-c", "user.email=motley@example.invalid", "commit", "--quiet", "--message", "Snapshot")
	return u.path("motley.git"), git("rev-parse", "--short=12", "HEAD")
}

func (u *user) requireVersion(motley, commit string) {
	u.Helper()
	type version struct {
		Version, Commit, OS, Arch string
		Modified                  bool
	}
	var got version
	must(0, json.Unmarshal([]byte(u.run(motley, "version", "--json")), &got))
	if want := (version{Version: release, Commit: commit, OS: runtime.GOOS, Arch: runtime.GOARCH}); got != want {
		u.Errorf("the version is %+v, want %+v", got, want)
	}
	if flag, command := u.run(motley, "--version"), u.run(motley, "version"); flag != command || !strings.HasPrefix(flag, "motley "+release+" ") {
		u.Errorf("--version says %q, and version %q", flag, command)
	}
}

func (u *user) train(motley string) {
	u.Helper()
	write(u.home, "train.py", read(checkout, "examples/loop/train.py"))
	write(u.home, "job.yaml", "command: python3 train.py\nsteps: 20\n")
	out := u.run(motley, "run", "--cluster", "1xcpu", "job.yaml")
	if !exists(u.home, ".motley/jobs/1-job/checkpoints/step-20/motley.json")() {
		u.Errorf("there is no checkpoint of the last step:\n%s", out)
	}
}

func TestInstallFromARelease(t *testing.T) {
	u := newUser(t)
	repository, commit := u.commit()
	u.run("git", "clone", "--quiet", repository, "source")
	u.env = append(u.env, "PLATFORMS="+runtime.GOOS+"/"+runtime.GOARCH, "PYTHON="+reference.Python(t))
	u.run(u.path("source/scripts/dist"), "dist")
	must(0, os.RemoveAll(u.path("source")))

	name, wheel := fmt.Sprintf("motley-%s-%s-%s", release, runtime.GOOS, runtime.GOARCH), "motley-"+release+"-py3-none-any.whl"
	sums := ""
	for _, file := range []string{name + ".tar.gz", wheel} {
		sums += fmt.Sprintf("%x  %s\n", sha256.Sum256([]byte(read(u.path("dist"), file))), file)
	}
	if got := read(u.home, "dist/SHA256SUMS"); got != sums {
		t.Errorf("the checksums are\n%swant\n%s", got, sums)
	}
	u.run("tar", "-xzf", "dist/"+name+".tar.gz")
	u.pipInstall("dist/" + wheel)
	u.requireVersion(u.path(name+"/motley"), commit)
	u.train(u.path(name + "/motley"))
}

func TestInstallFromAGitURL(t *testing.T) {
	u := newUser(t)
	repository, commit := u.commit()
	// The snapshot must not enter the real module cache, so that serves as the proxy of a new one.
	u.run("go", "-C", checkout, "mod", "graph") // fetches any go.mod that building has not needed
	u.env = append(u.env,
		"GOPROXY=file://"+filepath.Join(u.run("go", "env", "GOMODCACHE"), "cache", "download"), "GOMODCACHE="+u.path("modules"), "GOSUMDB=off",
		"GOBIN="+u.path("bin"), "GONOPROXY="+module, "GIT_ALLOW_PROTOCOL=file:https",
		"GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url.file://"+repository+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module)
	u.run("go", "install", module+"/cmd/motley@latest")
	u.pipInstall("git+file://" + repository + "#subdirectory=python")
	u.requireVersion(u.path("bin/motley"), commit)
	u.train(u.path("bin/motley"))
}
