package snapshot

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/motley-scheduler/motley/internal/job"
)

func (p *project) copied(spec *job.Spec) (names []string) {
	for _, path := range slices.Sorted(maps.Keys(must(p.library.Find(spec).index()))) {
		names = append(names, must(filepath.Rel(p.dir, path)))
	}
	return names
}

func (p *project) stored() int { return len(must(os.ReadDir(filepath.Join(p.library.dir, filesName)))) }

func TestOnlyCodeIsCopiedAndOnlyItsOwnerCanReadIt(t *testing.T) {
	p := newProject(t, files{
		"train.py": "import torch", "run.yaml": "", "models/net.py": "", "configs/a.yaml": "",
		"data.json": "", "data/train.csv": "", "other.yaml": "", "outputs/1/config.yaml": "", ".git/hooks/a.py": "",
		"env/pyvenv.cfg": "", "env/bin/tool.py": "", "env/lib/site-packages/torch.py": "", "deps/torch.py": "", "deps/torch-2.dist-info/RECORD": "",
		"state/motley.db": "", "state/jobs/1-a/checkpoints/model.py": "", "snapshots/a/motley-index": "", "snapshots/a/sitecustomize.py": "",
		"../neighbour/secret.py": "",
	})
	must(0, syscall.Mkfifo(p.path("pipe.py"), 0o600))
	must(0, os.Symlink(p.path("../neighbour"), p.path("linked")))
	spec := p.submit("", "python3 train.py run.yaml --train_file data.json pipe.py", map[string]string{"PYTHONPATH": "deps:env/lib/site-packages"})
	if got, want := p.copied(spec), []string{"configs/a.yaml", "models/net.py", "run.yaml", "train.py"}; !slices.Equal(got, want) {
		t.Errorf("it copied %q, not %q", got, want)
	}
	must(0, filepath.WalkDir(p.library.dir, func(path string, entry fs.DirEntry, err error) error {
		if mode := must(entry.Info()).Mode(); mode.Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, mode)
		}
		return err
	}))
}

func TestWhatIsImportedIsCopiedHoweverMuchElseThereIs(t *testing.T) {
	contents := files{"train.py": "from zoo.deep import (\n  other,  # first\n  lib as l,\n)", "zoo/deep/lib.py": "from .. import last", "zoo/last.py": ""}
	for i := range mostFilesSwept + 100 {
		contents[fmt.Sprintf("else/%d/%d.py", i%5, i)] = ""
	}
	p := newProject(t, contents)
	copied := p.copied(p.submit("", "python3 train.py", nil))
	if len(copied) != mostFilesSwept+3 || !slices.Equal(copied[mostFilesSwept:], []string{"train.py", "zoo/deep/lib.py", "zoo/last.py"}) {
		t.Errorf("it copied %d files, and last %q", len(copied), copied[len(copied)-3:])
	}
}

func TestCodePastTheLimitIsRefused(t *testing.T) {
	p := newProject(t, files{"train.py": "import huge", "huge.py": ""})
	must(0, os.Truncate(p.path("huge.py"), mostBytes))
	spec := &job.Spec{Dir: p.dir, Command: []string{"python3", "train.py"}}
	if err := p.library.Take(spec, func() error { return nil }); err == nil || !strings.Contains(err.Error(), "huge.py, the code that it imports passes the limit") {
		t.Errorf("the refusal is %v", err)
	}
	spec.LiveCode = true
	if err := p.library.Take(spec, func() error { return nil }); err != nil || spec.Snapshot != "" {
		t.Errorf("with snapshot: false, it has %q and %v", spec.Snapshot, err)
	}
}

func TestJobsShareTheirFilesUntilTheLastHasGone(t *testing.T) {
	p := newProject(t, files{"train.py": printsPath, "a.yaml": "a", "b.yaml": "b"})
	a, again, b := p.submit("", "python3 train.py a.yaml", nil), p.submit("", "python3 train.py a.yaml", nil), p.submit("", "python3 train.py b.yaml", nil)
	if a.Snapshot != again.Snapshot || a.Snapshot == b.Snapshot || p.stored() != 3 {
		t.Fatalf("the snapshots %s, %s and %s have %d files", a.Snapshot, again.Snapshot, b.Snapshot, p.stored())
	}
	keep := func(names ...string) error { return p.library.Prune(func() ([]string, error) { return names, nil }) }
	must(0, keep(b.Snapshot))
	if !p.library.Find(a).Missing() || p.stored() != 2 {
		t.Errorf("%d files are left", p.stored())
	}
	p.expect(b, "b")

	must(0, p.library.Take(a, func() error { return keep() }))
	p.expect(a, "a") // it was not removed before its job was stored
	must(0, keep())
	if p.stored() != 0 {
		t.Errorf("%d files are left", p.stored())
	}
}

func FuzzAnyCommandCanBeTraced(f *testing.F) {
	for _, seed := range []string{"", "sh", "env", "bash -o", "cd", `x=$(dirname); ${x:?} "${@:2}" ~nobody {1..999999999}`, "export PYTHONPATH= A; >&2", "sh self.sh", "a=(", "$(cd)", "source"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		sh := newShell(&trace{read: func(string) (string, bool) { return text, true }, snapshot: "/copy"}, t.TempDir(), map[string]string{})
		if got := sh.command([]string{"sh", "-c", text}); len(got) != 3 || len(got[2]) < len(text)/8 {
			t.Errorf("%q became %q", text, got)
		}
	})
}
