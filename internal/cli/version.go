package cli

import (
	"fmt"
	"regexp"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/motley-scheduler/motley/python"
)

type versionJSON struct {
	Version  string `json:"version"`
	Commit   string `json:"commit,omitempty"`
	Modified bool   `json:"modified,omitempty"`
	OS       string `json:"os"`
	Arch     string `json:"arch"`
	Go       string `json:"go_version"`
}

// pseudoVersion matches what Go calls a commit that has no tag. After go install, nothing else records the commit.
var pseudoVersion = regexp.MustCompile(`\d{14}-([0-9a-f]{12})$`)

func versionOf(build *debug.BuildInfo) versionJSON {
	v := versionJSON{Version: strings.TrimSpace(python.Version), OS: runtime.GOOS, Arch: runtime.GOARCH, Go: runtime.Version()}
	if build == nil {
		return v
	}
	if match := pseudoVersion.FindStringSubmatch(build.Main.Version); match != nil {
		v.Commit = match[1]
	}
	for _, setting := range build.Settings {
		switch setting.Key {
		case "vcs.revision":
			v.Commit = fmt.Sprintf("%.12s", setting.Value)
		case "vcs.modified":
			v.Modified = setting.Value == "true"
		}
	}
	return v
}

func currentVersion() versionJSON {
	build, _ := debug.ReadBuildInfo()
	return versionOf(build)
}

func (v versionJSON) String() string {
	source := ""
	if v.Modified {
		source = "commit " + v.Commit + " with changes, "
	} else if v.Commit != "" {
		source = "commit " + v.Commit + ", "
	}
	return fmt.Sprintf("%s (%s%s/%s, %s)", v.Version, source, v.OS, v.Arch, v.Go)
}

func versionCommand() *cobra.Command {
	var o output
	cmd := &cobra.Command{Use: "version", Short: "Print the version, and the commit that it was built from", Args: arguments(0, 0)}
	cmd.RunE = func(*cobra.Command, []string) error {
		return o.show(currentVersion(), nil, func() { o.say("%s", cmd.Root().Version) })
	}
	o.attach(cmd)
	return cmd
}
