package cli

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/input/load"
)

// readConfig sets each flag that the command line has not.
func (f *serveFlags) readConfig(cmd *cobra.Command) error {
	if f.config == "" {
		return nil
	}
	file, err := load.Document(f.config)
	if err != nil {
		return err
	}
	flags, names := cmd.Flags(), []string{"version"}
	flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Name != "config" && flag.Name != "help" {
			names = append(names, strings.ReplaceAll(flag.Name, "-", "_"))
		}
	})
	fields := file.YAML().Fields(names...)
	fields.Get("version").Version(1)
	for _, name := range names[1:] {
		flag, value := flags.Lookup(strings.ReplaceAll(name, "_", "-")), fields.Get(name)
		if flag.Changed || !value.Present() {
			continue
		}
		if text := f.flagText(flag, value); flags.Set(flag.Name, text) != nil { // only a duration can fail
			value.Refuse(name+" is "+input.Quote(text), durationHint)
		}
		if err := f.check(cmd); err != nil && file.Err() == nil {
			return fmt.Errorf("%s:%d: %s", f.config, value.Place().Line, strings.Replace(err.Error(), "--"+flag.Name, name, 1))
		}
	}
	return file.Err()
}

// flagText reads a setting as other files' values are read. Paths start from the file's folder.
func (f *serveFlags) flagText(flag *pflag.Flag, value input.Value) string {
	switch flag.Value.Type() {
	case "bool":
		return strconv.FormatBool(value.Bool(false))
	case "int":
		return strconv.Itoa(value.Int(0, 0, math.MaxInt32))
	}
	text := value.Text("")
	path := load.Resolve(filepath.Dir(f.config), text)
	if _, err := os.Stat(path); err == nil && flag.Name == "cluster" || slices.Contains([]string{"state", "queues", "profile", "tls-cert", "tls-key"}, flag.Name) {
		return path
	}
	return text
}
