package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/plan/export"
)

func frameworkNames() (names []string) {
	for _, f := range export.Frameworks {
		names = append(names, f.Name)
	}
	return names
}

// chooseFramework limits the question to what the framework can run.
func (f *planFlags) chooseFramework(p *planning, notes io.Writer) error {
	switch {
	case f.framework == "" && f.out != "":
		return errors.New("--out is for a framework's settings; give --framework too")
	case f.framework == "":
		return nil
	case p.Cells:
		return errors.New("a Cell's stages may each have their own DP and TP, which no framework can run; leave out --search or --framework")
	}
	if err := oneOf("framework", f.framework, frameworkNames()...); err != nil {
		return err
	}
	p.framework = &export.Frameworks[slices.Index(frameworkNames(), f.framework)]
	if f.gradPrecision == "" || p.framework.Autocast { // whose gradients are in 32 bits already
		p.Workload.FP32Gradients = p.framework.FP32Gradients
	}
	p.Workload.Autocast = p.framework.Autocast
	p.Allows = p.framework.Allows(p.Workload)

	lacks := func(gpu cluster.GPU) string { return p.framework.Lacks(p.Workload, gpu) }
	usable := p.cluster.Only(func(gpu cluster.GPU) bool { return lacks(gpu) == "" })
	for _, gpu := range p.cluster.Types {
		if lack := lacks(gpu); len(usable.Nodes) == 0 {
			return fmt.Errorf("there are no %s settings that Motley can write for %s; choose another --framework, or none", f.framework, lack)
		} else if lack != "" {
			say(notes, "Note: %s is left out, as Motley can write no %s settings for %s.", gpu.Name, f.framework, lack)
		}
	}
	p.cluster = usable
	return nil
}

func writeSettings(dir string, files []export.File) error {
	if dir == "" {
		return nil
	}
	texts := map[string]string{}
	for _, file := range files {
		texts[file.Name] = file.Text
	}
	return writeFolder(dir, texts)
}
