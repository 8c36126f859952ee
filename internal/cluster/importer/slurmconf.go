package importer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// slurmConf is the nodes of a slurm.conf, as its lines are read.
type slurmConf struct {
	listing
	hosts    hostReader
	defaults map[string]string
	index    map[string]int
	sets     map[string]string // the host list of each NodeSet
}

func readSlurmConf(r Reader, file *input.File) listing {
	reader := confReader{Reader: r}
	reader.read(file, 0)
	conf := slurmConf{defaults: map[string]string{}, index: map[string]int{}, sets: map[string]string{}}
	// Partitions and DownNodes may stand above the nodes that they name.
	for _, take := range []func(setting){conf.define, conf.describe} {
		for _, s := range reader.settings {
			take(s)
			file.Fail(s.file.Err())
			if file.Err() != nil {
				return listing{}
			}
		}
	}
	for _, path := range reader.missing {
		conf.notes = append(conf.notes, "The included file "+path+" was not found, so any nodes in it are missing; copy it beside slurm.conf")
	}
	switch {
	case len(conf.nodes) == 0 && len(reader.missing) > 0:
		file.Refuse(0, "it has no NodeName line, and the included "+some(reader.missing)+" cannot be found", "copy what it includes to the same folder, or "+scontrolFix)
	case len(conf.nodes) == 0:
		file.Refuse(0, "it has no NodeName line", "if nodes join by themselves, "+scontrolFix)
	}
	gres := confReader{Reader: r, cluster: reader.cluster}
	gres.include(file, "gres.conf", 0)
	conf.takeTypes(gres.devices(file, &conf.hosts))
	return conf.listing
}

const scontrolFix = "save the output of: scontrol show node"

// define reads a NodeName line.
func (c *slurmConf) define(s setting) {
	if s.kind == "nodeset" {
		c.sets[s.values[s.kind]] = s.values["nodes"]
	}
	if s.kind != "nodename" {
		return
	}
	own := s.values
	if features, ok := own["feature"]; ok {
		own["features"] = features
	}
	if procs, ok := own["procs"]; ok {
		own["cpus"] = procs
	}
	s.values = maps.Clone(c.defaults)
	maps.Copy(s.values, own)
	if strings.EqualFold(own["nodename"], "DEFAULT") {
		c.defaults = s.values
		if len(c.defaults) > mostKinds {
			s.refuse("the defaults have more settings than Slurm has", "check that this is the file you meant")
		}
		return
	}
	sockets := cmp.Or(s.count("sockets", 0), s.count("boards", 1)*s.count("socketsperboard", 1))
	threads := float64(sockets) * float64(s.count("corespersocket", 1)) * float64(s.count("threadspercore", 1))
	node := Node{
		Line: s.line, GPUs: readGRES(s.file, s.line, s.values["gres"]), Hints: slices.Clip(listOf(s.values["features"])), Unusable: unusableState(s.values["state"]),
		Host: cluster.Host{Memory: max(0, memoryOf(s.values["realmemory"])-memoryOf(s.values["memspeclimit"]))},
	}
	// Slurm's default of one CPU says nothing of the machine.
	node.CPUs = min(s.count("cpus", 0), mostCPUs)
	if node.CPUs == 0 && threads > 1 {
		node.CPUs = int(min(threads, mostCPUs))
	}
	for _, name := range c.hosts.read(s.file, s.line, own["nodename"]) {
		if _, taken := c.index[name]; taken {
			s.refuse("the node "+input.Quote(name)+" is defined twice", "keep one NodeName line for it")
		}
		node.Name = name
		c.index[name] = len(c.nodes)
		c.add(s.file, node)
	}
}

// describe reads the lines that say more of some nodes. A partition's name may be all that tells what its GPUs are.
func (c *slurmConf) describe(s setting) {
	switch s.kind {
	case "downnodes":
		for _, node := range c.named(s, s.values[s.kind]) {
			node.Unusable = unusableState(cmp.Or(s.values["state"], "down"))
		}
	case "partitionname":
		for _, node := range c.named(s, s.values["nodes"]) {
			if len(node.GPUs) > 0 && len(node.Hints) < mostHints {
				node.Hints = append(node.Hints, s.values[s.kind])
			}
		}
	}
}

func (c *slurmConf) named(s setting, list string) (nodes []*Node) {
	for _, part := range splitOutside(list, '[', ']') {
		for _, name := range c.hosts.read(s.file, s.line, cmp.Or(c.sets[part], part)) {
			if i, ok := c.index[name]; ok {
				nodes = append(nodes, &c.nodes[i])
			}
		}
		if s.file.Err() != nil {
			break
		}
	}
	return nodes
}

// takeTypes gives GPUs of no type the types that gres.conf has for their node. As in Slurm, slurm.conf says how many there are.
func (c *slurmConf) takeTypes(devices listing) {
	byNode := map[string][]GPUs{}
	var ignored []string
	for _, node := range devices.nodes {
		byNode[node.Name] = node.GPUs
		if i, ok := c.index[node.Name]; ok && len(c.nodes[i].GPUs) == 0 {
			ignored = append(ignored, node.Name)
		}
	}
	if len(ignored) > 0 {
		c.notes = append(c.notes, "Left out the GPUs that gres.conf has on "+some(ignored)+": slurm.conf gives those nodes none, so Slurm does not offer them")
	}
	for i := range c.nodes {
		node := &c.nodes[i]
		if len(node.GPUs) != 1 || node.GPUs[0].Name != "" {
			continue
		}
		known, own := byNode[node.Name]
		if !own {
			known = byNode[""]
		}
		left := node.GPUs[0].Count
		node.GPUs = nil
		for _, gpus := range known {
			gpus.Count = min(gpus.Count, left)
			if len(known) == 1 {
				gpus.Count = left
			}
			node.GPUs = add(node.GPUs, gpus)
			left -= gpus.Count
		}
		node.GPUs = add(node.GPUs, GPUs{Count: left})
	}
}
