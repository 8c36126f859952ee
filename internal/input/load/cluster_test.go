package load

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/cluster"
)

func folderWith(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.ReplaceAll(text, "$DIR", dir)), 0o666); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestIncludesAreFoundWhereTheyAreOrBesideACopy(t *testing.T) {
	dir := folderWith(t, map[string]string{
		"copy/slurm.conf":     "ClusterName=x\nInclude $DIR/whole.conf\nInclude $DIR/gone/slurm/nodes.d/*.conf\nInclude near.conf",
		"whole.conf":          "NodeName=a Gres=gpu:t4:1",
		"copy/nodes.d/1.conf": "NodeName=b Gres=gpu:t4:2",
		"copy/nodes.d/2.conf": "NodeName=c Gres=gpu:t4:4",
		"copy/nodes.d/2.old":  "NodeName=c Gres=gpu:t4:100",
		"copy/near.conf":      "\ufeffNodeName=d Gres=gpu:8\r\n",
		"copy/gres.conf":      "Name=gpu Type=l4 Count=8",
	})
	if c, err := usable(filepath.Join(dir, "copy", "slurm.conf")); err != nil || c.String() != "7 × T4, 8 × L4" {
		t.Errorf("got %v, %v", c, err)
	}
}

func TestAClusterMayBeGzipped(t *testing.T) {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	if _, err := w.Write([]byte("NodeName=a Gres=gpu:t4:3")); err != nil || w.Close() != nil {
		t.Fatal(err)
	}
	if c, err := usable(filepath.Join(folderWith(t, map[string]string{"c.gz": packed.String()}), "c.gz")); err != nil || c.GPUs() != 3 {
		t.Errorf("got %v, %v", c, err)
	}
}

func TestWhatIsNoUsableClusterIsRefused(t *testing.T) {
	t.Chdir(folderWith(t, map[string]string{
		"a.conf":    "ClusterName=x\nInclude b.conf",
		"b.conf":    "Include ./a.conf",
		"empty.txt": "",
		"cpus.conf": "NodeName=c[1-2]",
		"mig.conf":  "NodeName=m Gres=gpu:1g.5gb:7",
		"jobs.csv":  "submit_time,gpus,duration,gpu_type\n0,1,60,t4",
	}))
	for name, want := range map[string]string{
		"a.conf": "look for a file that includes itself", "cpus.conf": "2 nodes but no GPUs", "mig.conf": "no whole GPU that a job can use. Left out 7 × 1g.5gb",
		"jobs.csv": "a trace of jobs, not a cluster", ".": "a folder", "mixed-lba": `did you mean "mixed-lab"?`, "8xh1000": "unknown GPU",
		"h100": "as in 8xh100", "99999999999999999999xh100": "past the limit", "empty.txt": "the file is empty",
	} {
		if _, err := usable(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", name, err, want)
		}
	}
}

func usable(name string) (*cluster.Cluster, error) {
	inv, err := Inventory(name, nil)
	if err != nil {
		return nil, err
	}
	return inv.Usable(name)
}
