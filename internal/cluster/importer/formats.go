package importer

import (
	"regexp"
	"slices"
	"strings"

	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
)

// JSONLimit is the most bytes of JSON that are read: enough for Kubernetes's largest cluster, of 5,000 nodes.
const JSONLimit = 256 << 20

// Reader reads a cluster in any format.
type Reader struct {
	More  cluster.Catalog // types that the built-in catalog lacks
	Names cluster.Names
	// Beside opens a file that another names, from the folder of that other. A pattern may match several, and a missing file matches none.
	Beside func(from *input.File, pattern string) ([]*input.File, error)
}

func (r Reader) catalog() cluster.Catalog { return slices.Concat(cluster.Builtin(), r.More) }

type format struct {
	name  string
	match Match
	limit int
	// is looks at the start of a file, which may end within a line.
	is   func(*input.File) bool
	read func(Reader, *input.File) *Inventory
}

func matching(pattern string) func(*input.File) bool {
	compiled := regexp.MustCompile(pattern)
	return func(file *input.File) bool { return compiled.MatchString(file.Text()) }
}

func listed(read func(Reader, *input.File) listing) func(Reader, *input.File) *Inventory {
	return func(r Reader, file *input.File) *Inventory { return r.inventory(file, read(r, file)) }
}

// refused is the reader for output that lacks what Motley needs.
func refused(cause, fix string) func(Reader, *input.File) *Inventory {
	return func(_ Reader, file *input.File) *Inventory {
		file.Refuse(0, cause, fix)
		return nil
	}
}

const (
	kubectlFix = "save the output of: kubectl get nodes -o json"
	sinfoFix   = `save the output of: sinfo -N -o "%N %P %T %c %m %f %G"`
	smiFix     = "save the output of: nvidia-smi --query-gpu=index,name,memory.total,mig.mode.current --format=csv"
	kubeWords  = `(?:[\w.-]*(?:kubernetes\.io|nvidia\.com|amd\.com|k8s\.aws|cloud\.google\.com)/[\w.-]+"?\s*:|kind"?\s*:\s*"?(?:Node|NodeList|ResourceSlice|ResourceSliceList|List)\b)`
)

// formats are tried in order, so those with the loosest tests come last.
var formats = []format{
	{"", Surely, input.TableLimit, matching(`(?m)^Allocatable:$`), refused("kubectl describe is for people, and is not read", kubectlFix)},
	{"kubernetes", Surely, JSONLimit, matching(`(?is)\A\s*[{\[].*?"` + kubeWords), listed(readKubernetesJSON)},
	{"kubernetes", Surely, input.TableLimit, matching(`(?im)^[ -]*"?` + kubeWords), listed(readKubernetesYAML)},
	{"kubernetes", Surely, input.TableLimit, matching(`(?im)^NAME\s+STATUS\s+ROLES\s.*LABELS`), listed(readShownLabels)},
	{"slurm-json", Surely, JSONLimit, matching(`(?s)\A\s*\{.*"(?:nodes|sinfo)"\s*:\s*\[.*"gres"\s*:`), listed(readSlurmJSON)},
	{"scontrol", Surely, input.TableLimit, matching(`(?ims)^\s*NodeName=.*\sCPUTot=`), listed(readScontrolListing)},
	{"gres.conf", Surely, input.TableLimit, isGresConf, listed(readGresConfAlone)},
	{"slurm.conf", Surely, input.TableLimit, matching(`(?im)^\s*(?:NodeName|SlurmctldHost|ControlMachine|ClusterName|GresTypes)\s*=`), listed(readSlurmConf)},
	{"yaml", Surely, input.DocumentLimit, matching(`(?im)^(?:\s*\{.*)?["']?\b(?:nodes|gpu_types)["']?\s*:|\A\s*\{(?s:.*)"nodes"\s*:\s*\[\s*\{`), Reader.readYAML},
	{"nvidia-smi", Surely, input.TableLimit, hasQueryHeader, listed(readQuery)},
	{"csv", Perhaps, input.TableLimit, isOwnTable, Reader.readCSV},
	{"node-list", Surely, input.TableLimit, isNodeList, listed(readNodeList)},
	{"nvidia-smi", Perhaps, input.TableLimit, isQuery, listed(readQuery)},
	{"nvidia-smi-topo", Surely, input.DocumentLimit, matching(`(?m)^GPU0[ \t]+X\s`), listed(readTopology)},
	{"sinfo", Perhaps, input.TableLimit, isSinfo, listed(readSinfo)},
	{"", Surely, input.TableLimit, matching(`(?im)^NAME\s+STATUS\s+ROLES\s`), refused("this output of kubectl does not say where the GPUs are", kubectlFix)},
	{"", Surely, input.TableLimit, matching(`(?m)^(?:\| NVIDIA-SMI |GPU 0: .*\(UUID: |=+NVSMI LOG=)`), refused("this output of nvidia-smi is for people, and is not read", smiFix)},
	{"", Surely, input.TableLimit, matching(`(?im)^\s*(?:PARTITION\s+AVAIL\s|NODELIST\s+(?:NODES|PARTITION|STATE)\s)`), refused("this output of sinfo has no GRES column, so it does not say where the GPUs are", sinfoFix)},
}

func startOf(file *input.File) *input.File {
	const enough = 256 << 10
	return cleaned(file.Name, file.Text()[:min(len(file.Text()), enough)])
}

var (
	colourCode = regexp.MustCompile(`\x1b\[[\d;]*[mK]`)
	// prompt is a Markdown fence, or a shell's prompt: "$ ls", "ada@login:~$ ls", "[root@head ~]# ls" or "PS C:\> ls".
	prompt = regexp.MustCompile("^```|" + `^(\([\w.-]+\) )?(([$%❯➜]|([\w.-]+@[\w.-]+[^$#%>"]*|\[[\w.-]+@[^\]]*\]|bash-[\d.]+|[~/][\w./-]* ?)[$#%>])(\s|$)|(PS )?[A-Z]:\\[^>]*>|PS /[^>]*>)`)
)

// cleaned takes out what a terminal or a web page adds to a tool's output. Lines keep their numbers.
func cleaned(name, text string) *input.File {
	if strings.Contains(text, "\x1b") {
		text = colourCode.ReplaceAllString(text, "")
	}
	var kept strings.Builder
	for line := range strings.Lines(strings.ReplaceAll(text, "\u00a0", " ")) {
		if prompt.MatchString(line) {
			line = "\n"
		}
		kept.WriteString(line)
	}
	return input.NewFile(name, kept.String())
}

func formatOf(file *input.File) (format, bool) {
	start := startOf(file)
	i := slices.IndexFunc(formats, func(f format) bool { return f.is(start) })
	if i < 0 {
		return format{}, false
	}
	return formats[i], true
}

// Match is how sure it is that a file describes a cluster.
type Match int

// Perhaps is for a table that might also be of jobs.
const (
	No Match = iota
	Perhaps
	Surely
)

// Recognise looks at a file, or the start of a stream.
func Recognise(file *input.File) Match {
	f, _ := formatOf(file)
	return f.match
}

// Read reads a file or a stream in whichever format its content shows.
func (r Reader) Read(file *input.File) (*Inventory, error) {
	if err := r.Names.Check(r.catalog()); err != nil {
		return nil, err
	}
	f, ok := formatOf(file)
	if !ok && !file.IsDocument() {
		return nil, input.Place{File: file.Name}.Refuse("not a description of a cluster", "give one of "+FormatNames)
	} else if !ok { // its reader will say what is amiss
		f = format{"yaml", Perhaps, input.DocumentLimit, nil, Reader.readYAML}
	}
	if err := file.Whole(f.limit); err != nil {
		return nil, err
	}
	file = cleaned(file.Name, file.Text())
	inv := f.read(r, file)
	if err := file.Err(); err != nil {
		return nil, err
	}
	inv.Format = f.name
	return inv, nil
}

// FormatNames lists what Read reads, for help and messages.
const FormatNames = "Motley's YAML or CSV, slurm.conf, or the output of scontrol show node, sinfo, kubectl get nodes or nvidia-smi --query-gpu"

// ReadInline reads the form "16xh100,8xa100".
func (r Reader) ReadInline(text string) (*Inventory, error) {
	if err := r.Names.Check(r.catalog()); err != nil {
		return nil, err
	}
	c, err := cluster.ReadInline(text, slices.Concat(r.More, r.Names.Placeholders())...)
	if err != nil {
		return nil, err
	}
	inv := r.own(c)
	inv.Format = "inline"
	return inv, nil
}

func (r Reader) readYAML(file *input.File) *Inventory {
	c, _ := cluster.ReadYAML(file, slices.Concat(r.More, r.Names.Placeholders())...) // the file keeps the error
	return r.own(c)
}

func (r Reader) readCSV(file *input.File) *Inventory {
	c, _ := cluster.ReadLabelledCSV(file) // the file keeps the error
	return r.own(c)
}

func (r Reader) own(c *cluster.Cluster) *Inventory {
	if c == nil {
		return nil
	}
	return inventoryOf(r.Names.Describe(c, r.catalog()))
}

// isOwnTable takes a header that lacks one column too, so that the refusal can name it.
func isOwnTable(file *input.File) bool {
	table := file.FindTable(func(t *input.Table) int { return t.Count("node", "gpu_type", "gpus") / 2 })
	return table != nil && !isNodeList(file) && !strings.HasPrefix(strings.TrimSpace(file.Text()), "{")
}
