package snapshot

import (
	"os"
	"strings"
	"testing"
)

const (
	old        = "VALUE = 'old'\n"
	printsLib  = "import lib\nprint(lib.VALUE)\n"
	printsPath = "import sys\nprint(open(sys.argv[-1].split('=')[-1]).read())\n"
)

// In each project, every file that says old is code. The job must print old however those files change.
func TestEveryStartRunsTheSubmittedCode(t *testing.T) {
	for name, c := range map[string]struct {
		workdir, command, pythonPath string
		files                        files
	}{
		"a script":             {command: "python3 train.py", files: files{"train.py": "print('old')"}},
		"a script in a list":   {command: "[python3, -u, ./train.py]", files: files{"train.py": "print('old')"}},
		"an executable script": {command: "./train", files: files{"train": "#!/usr/bin/env python3\nprint('old')"}},
		"an import in a function": {command: "python3 train.py", files: files{
			"train.py": "def main():\n    import lib\n    print(lib.VALUE)\nmain()", "lib.py": old}},
		"a package": {command: "python3 -m pkg.train", files: files{
			"pkg/__init__.py": "# old", "pkg/train.py": "from .deep import lib  # old\nprint(lib.VALUE)", "pkg/deep/lib.py": old}},
		"a folder with a main module": {command: "python3 app", files: files{"app/__main__.py": "print('old')"}},
		"a plug-in": {command: "python3 train.py", files: files{
			"train.py": "import importlib\nprint(importlib.import_module('plugins.' + 'a').VALUE)", "plugins/a.py": old}},
		"a module loaded by its path": {command: "python3 train.py", files: files{"recipes/a.py": "print('old')", "train.py": `import importlib.util as u
spec = u.spec_from_file_location("a", "recipes/a.py")
spec.loader.exec_module(u.module_from_spec(spec))`}},
		"a sibling folder": {workdir: "exp", command: "python3 train.py", files: files{
			"exp/train.py": "import os, sys\nsys.path.insert(0, os.path.join(os.path.dirname(__file__), '..', 'libs', 'mine'))\n" + printsLib, "libs/mine/lib.py": old}},
		"a parent folder": {workdir: "exp/one", command: "python3 train.py", files: files{
			"exp/one/train.py": "import pathlib, sys\nsys.path.append(str(pathlib.Path(__file__).resolve().parents[2]))\n" + printsLib, "lib.py": old}},
		"a folder that another module puts on the path": {workdir: "exp", command: "python3 train.py", files: files{
			"exp/train.py": "import _paths\n" + printsLib, "exp/_paths.py": "import sys\nsys.path.insert(0, '../common')", "common/lib.py": old}},
		"PYTHONPATH":                  {workdir: "exp", command: "python3 train.py", pythonPath: "PROJECT/src", files: files{"exp/train.py": printsLib, "src/lib.py": old}},
		"PYTHONPATH in the command":   {workdir: "exp", command: "PYTHONPATH=../src python3 train.py", files: files{"exp/train.py": printsLib, "src/lib.py": old}},
		"PYTHONPATH by env":           {command: "[env, PYTHONPATH=src, python3, train.py]", files: files{"train.py": printsLib, "src/lib.py": old}},
		"PYTHONPATH by a wrapped env": {command: "[timeout, 100, env, PYTHONPATH=src, python3, train.py]", files: files{"train.py": printsLib, "src/lib.py": old}},
		"PYTHONPATH by env's path":    {command: "/usr/bin/env PYTHONPATH=src python3 train.py", files: files{"train.py": printsLib, "src/lib.py": old}},
		"PYTHONPATH in quotes":        {command: `env "PYTHONPATH=$PWD/a" env 'PYTHONPATH=src' python3 train.py`, files: files{"train.py": printsLib, "src/lib.py": old}},
		"a script that is kept with the outputs": {
			command: `RUN=$(mktemp -d run.XXXX); { cp train.py "$RUN"; cp train.py "./$RUN"; sed -n 1p train.py; } >log 2>&1; python3 train.py`, files: files{"train.py": "print('old')"}},
		"PYTHONPATH in an inner shell": {command: `bash -c 'export PYTHONPATH="$PWD/src"; python3 train.py'`, files: files{"train.py": printsLib, "src/lib.py": old}},
		"PYTHONPATH in a sourced file": {command: ". ./env.sh && python3 train.py", files: files{"env.sh": "export PYTHONPATH=src", "train.py": printsLib, "src/lib.py": old}},
		"no PYTHONPATH":                {command: "unset PYTHONPATH; python3 train.py", files: files{"train.py": "print('old')"}},
		"an editable install": {workdir: "exp", command: "../.venv/run train.py", files: files{
			"pyproject.toml": "", "exp/train.py": printsLib, "src/lib/__init__.py": old, ".venv/site/lib.pth": "PROJECT/src",
			".venv/run": "#!/bin/sh\nexec python3 -c 'import runpy, site, sys; site.addsitedir(\"../.venv/site\"); runpy.run_path(sys.argv[1])' \"$@\""}},
		"a script outside workdir": {workdir: "runs", command: "python3 ../code/train.py", files: files{"runs/data": "", "code/train.py": printsLib + "# old", "code/lib.py": old}},
		"a shell script":           {command: "bash -eu -o pipefail run.sh old", files: files{"run.sh": "test $1 = old && python3 train.py", "train.py": "print('old')"}},
		"a shell script that finds its folder": {workdir: "runs", command: "[timeout, 100, ../code/run.sh]", files: files{
			"runs/data": "", "code/run.sh": "#!/usr/bin/env bash\nHERE=$(cd \"$(dirname \"${BASH_SOURCE[0]}\")\" && pwd)\ncd \"$HERE\"\nsh inner.sh # old",
			"code/inner.sh": "export PYTHONPATH=../src\npython3 train.py # old", "code/train.py": printsLib, "src/lib.py": old}},
		"a spawned process": {command: "python3 train.py", files: files{"lib.py": old, "train.py": `import multiprocessing
def work():
    import lib
    print(lib.VALUE if lib.VALUE == 'old' else 'mixed')
if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=work)
    child.start()
    child.join()`}},
		"settings on the command line": {command: "python3 train.py --with=a/run.yaml", files: files{"train.py": printsPath, "a/run.yaml": "old"}},
		"settings in JSON":             {command: "python3 train.py --config run.json", files: files{"train.py": printsPath, "run.json": "old"}},
		"settings in their folder": {command: "python3 train.py", files: files{
			"train.py": "import pathlib\npath = pathlib.Path('conf/model/a.yaml')\nprint(path.exists() and path.read_text())", "conf/model/a.yaml": "old"}},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, c.files)
			spec := p.submit(c.workdir, c.command, map[string]string{"PYTHONPATH": c.pythonPath})
			p.expect(spec, "old")
			for name, text := range c.files {
				p.write(files{name: strings.ReplaceAll(text, "old", "new")})
			}
			p.expect(spec, "old")
			for name, text := range c.files {
				if strings.Contains(text, "old") {
					must(0, os.Remove(p.path(name)))
				}
			}
			p.expect(spec, "old")
		})
	}
}

func TestAPackageThatWasRenamedIsStillFound(t *testing.T) {
	p := newProject(t, files{"train.py": "from pkg.sub import lib\nprint(lib.VALUE, lib.__file__)", "pkg/__init__.py": "", "pkg/sub/lib.py": old})
	spec := p.submit("", "python3 train.py", nil)
	must(0, os.Rename(p.path("pkg"), p.path("renamed")))
	p.expect(spec, "old PROJECT/pkg/sub/lib.py")
}

func TestAChangedScriptSeesWhatItWouldWithoutASnapshot(t *testing.T) {
	const script = `import inspect, os, pickle, shutil, sys
from pathlib import Path
import lib
here = Path(__file__).parent
print(__name__, __file__, __spec__, __package__, sys.argv, sys.path, os.getcwd(), sorted(globals()))
print(lib.__file__, lib.__spec__.origin, inspect.getsource(lib.Model), open(lib.__file__).name)
print(pickle.loads(pickle.dumps(open)) is open, shutil.rmtree.avoids_symlink_attacks)
print((here / "data").read_text(), sys.modules["sitecustomize"].OWN, os.environ["PYTHONPATH"].split(":")[-1])
(here / "out").write_text("result")
lib.Model().fail()
`
	p := newProject(t, files{
		"code/train.py": script, "code/data": "today's", "own/sitecustomize.py": "OWN = 1",
		"code/lib.py": "class Model:\n    def fail(self):\n        raise ValueError('on purpose')\n",
	})
	spec := p.submit("", "python3 code/train.py --flag", map[string]string{"PYTHONPATH": "PROJECT/own"})
	p.write(files{"code/data": "tomorrow's"})
	plain := *spec
	plain.Snapshot = ""
	want := p.start(&plain)
	if !strings.Contains(want, "tomorrow's 1 PROJECT/own") || !strings.Contains(want, "raise ValueError('on purpose')") {
		t.Fatal(want)
	}
	must(0, os.Remove(p.path("code/out")))
	p.write(files{"code/train.py": "\n\n# other\n" + script, "code/lib.py": "# other\n\n\n\n"})
	p.expect(spec, want)
	if text := string(must(os.ReadFile(p.path("code/out")))); text != "result" {
		t.Errorf("its output is %q", text)
	}
}

func TestASnapshotLeavesNoBytecodeForTheEditedCode(t *testing.T) {
	p := newProject(t, files{"train.py": printsLib, "lib.py": old})
	spec := p.submit("", "PYTHONDONTWRITEBYTECODE= python3 train.py", nil)
	p.write(files{"lib.py": "VALUE = 'new'\n"})
	p.expect(spec, "old")
	spec.Snapshot = ""
	p.expect(spec, "new")
}

func TestWhatAJobWritesIsReadAsItIs(t *testing.T) {
	const counts = "import os, sys\nn = int(open('n.yaml').read()) + 1\nprint(n)\n"
	for name, c := range map[string]struct{ command, script string }{
		"in place":        {"python3 train.py n.yaml", counts + "open('n.yaml', 'w').write(str(n))"},
		"by renaming":     {"python3 train.py n.yaml", counts + "open('draft', 'w').write(str(n))\nos.replace('draft', 'n.yaml')"},
		"by the shell":    {"python3 train.py n.yaml | tee draft; cat draft > n.yaml", counts},
		"into its folder": {"mkdir -p next; python3 train.py n.yaml | tee next/n.yaml; cp -p next/n.yaml .", counts},
		"by an editor":    {"python3 train.py n.yaml; sed -Ei s/0/1/ n.yaml", counts},
		"by another tool": {"python3 train.py n.yaml | tee draft; cp draft n.yaml", counts},
	} {
		t.Run(name, func(t *testing.T) {
			p := newProject(t, files{"train.py": c.script, "n.yaml": "0"})
			spec := p.submit("", c.command, nil)
			p.expect(spec, "1")
			p.expect(spec, "2")
		})
	}
}

func TestTorchCompileCanCallWhatTheSnapshotReplaces(t *testing.T) {
	if os.Getenv("MOTLEY_PYTHON") == "" {
		t.Skip("MOTLEY_PYTHON does not name a Python with PyTorch")
	}
	p := newProject(t, files{"run.yaml": "2", "train.py": `import os, torch
@torch.compile(backend="eager")
def scale(x):
    return (x + 1) * (int(open("run.yaml").read()) if os.path.exists("run.yaml") else 0)
print(scale(torch.ones(1)).item())`})
	spec := p.submit("", `"$MOTLEY_PYTHON" -W ignore train.py run.yaml`, nil)
	must(0, os.Remove(p.path("run.yaml")))
	p.expect(spec, "4.0")
}

func TestAWrongGuessOfAShellScriptRunsTheRealOne(t *testing.T) {
	p := newProject(t, files{"a/run.sh": "echo a", "run.sh": "echo top"})
	spec := p.submit("", "if false; then cd a; fi; sh run.sh", nil)
	p.write(files{"a/run.sh": "echo changed"})
	p.expect(spec, "top")
}
