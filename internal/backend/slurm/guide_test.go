package slurm_test

import (
	"regexp"
	"strings"
	"testing"
)

var (
	example      = regexp.MustCompile("(?s)(?:<!-- file: (\\S+) -->\n)?```(\\w+)\n(.*?)```")
	startsServer = regexp.MustCompile(`(?m)motley serve .*&$`)
)

func TestTheGuidesCommands(t *testing.T) {
	t.Parallel()
	s := newService(newCluster(t, "a100:2", "t4:2"))
	script := "trap 'kill $(jobs -p)' EXIT\n"
	for _, block := range example.FindAllStringSubmatch(read(checkout(), "docs/slurm.md"), -1) {
		switch file, language, text := block[1], block[2], block[3]; {
		case file != "":
			s.write(file, text)
		case language == "sh":
			// A reader takes a moment between starting a server and using it. A script has to wait.
			script += startsServer.ReplaceAllString(text, "${0}\nuntil motley nodes >/dev/null 2>&1; do kill -0 $$!; done")
		default:
			t.Fatalf("nothing checks this block:\n%s", text)
		}
	}
	out, err := s.asOwner("timeout", "300", "bash", "-euc", script).CombinedOutput()
	t.Logf("%s\n%s", out, read(s.home, "motley.log"))
	if err != nil || !strings.Contains(string(out), "worker 0 of 2 has GPUs 0,1") {
		t.Fatal("the first job did not run: ", err)
	}
	s.leavesNothing()
}
