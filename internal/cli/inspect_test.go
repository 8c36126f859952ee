package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/motley-scheduler/motley/internal/reference"
)

func inspectReference(t *testing.T, path string, reply any) {
	t.Helper()
	var out bytes.Buffer
	cmd := inspectCommand()
	cmd.SetOut(&out)
	cmd.SetArgs([]string{reference.Path(t, "data", path), "--json"})
	if err := cmd.Execute(); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(out.Bytes(), reply); err != nil {
		t.Fatal(err)
	}
}

func TestInspectGivesTheTotalsOfRealClusters(t *testing.T) {
	for path, want := range map[string]struct {
		nodes, gpus, usable, slices int
		types                       string // the start of the list of counts and names
	}{
		"clusters/kubernetes/nodes_vgpu_a16.json":                {1, 1, 0, 0, "1 NVIDIA-A16-4Q 4 GiB"},
		"clusters/kubernetes/labels_h100_mig_mixed.json":         {1, 0, 0, 4, "2 NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"},
		"clusters/kubernetes/labels_a100_vgpu_4nodes.jsonstream": {4, 4, 0, 0, "1 GRID-A100-40C 40 GiB, 3 GRID-A100-4C 4 GiB"},
		"clusters/kubernetes/resourceslices_a100_vgpu.yaml":      {4, 4, 0, 0, "1 GRID A100-40C 40 GiB, 3 GRID A100-4C 4 GiB"},
		"clusters/kubernetes/nodes_alibaba_mixed.yaml":           {12, 51, 51, 0, "3 P100-PCIE-16GB, 8 G3, 12 V100-SXM2-32GB, 13 V100-SXM2-16GB, 8 G2, 6 T4, 1 A10"},
		"clusters/slurm/lab/slurm.conf":                          {4, 13, 13, 0, "8 RTX-3090, 2 RTX-2080, 2 titan, 1 quadro"},
		"clusters/slurm/lab/gres.conf":                           {4, 13, 13, 0, "8 RTX-3090, 2 RTX-2080, 2 titan, 1 quadro"},
		"clusters/slurm/hpc/slurm.conf":                          {407, 152, 152, 0, "152 V100"},
		"clusters/slurm/scontrol_show_node.txt":                  {2, 16, 16, 0, "16 Quadro-RTX-8000"},
		"clusters/nvidia-smi/query_h200.csv":                     {1, 1, 1, 0, "1 H200-SXM-141GB"},
		"clusters/nvidia-smi/query_h100_mig.csv":                 {1, 1, 0, 0, "1 H100-SXM-80GB"},
		"clusters/nvidia-smi/query_l40s.csv":                     {1, 1, 1, 0, "1 L40S"},
		"clusters/nvidia-smi/query_rtx4080_super.csv":            {1, 1, 1, 0, "1 NVIDIA GeForce RTX 4080 SUPER 16 GiB"},
		"clusters/nvidia-smi/topo_1xh200.txt":                    {1, 1, 1, 0, "1 gpu"},
		"clusters/nvidia-smi/topo_2x_nvlink.txt":                 {1, 2, 2, 0, "2 gpu"},
		"clusters/nvidia-smi/topo_2x_pcie.txt":                   {1, 2, 2, 0, "2 gpu"},
		"clusters/nvidia-smi/topo_8xa100.txt":                    {1, 8, 8, 0, "8 gpu"},
		"clusters/nvidia-smi/topo_8xh100.txt":                    {1, 8, 8, 0, "8 gpu"},
		"traces/philly/cluster_machine_list":                     {552, 2490, 2490, 0, "642 gpu-12gb 12 GiB, 1848 gpu-24gb 24 GiB"},
		"traces/alibaba-2023/openb_node_list_all_node.csv": {
			1523, 6212, 6212, 0, "265 P100-PCIE-16GB, 312 G3, 204 V100-SXM2-32GB, 195 V100-SXM2-16GB, 4392 G2, 842 T4, 2 A10",
		},
		"traces/alibaba-2026-spot/node_info_df.csv": {
			4278, 10412, 10412, 0, "1558 GPU-series-1, 2494 A10, 3456 A100-SXM-80GB, 976 GPU-series-2, 1752 H800-SXM-80GB, 176 A800-SXM-80GB",
		},
	} {
		var got clusterJSON
		inspectReference(t, path, &got)
		types := make([]string, len(got.Types))
		for i, g := range got.Types {
			types[i] = fmt.Sprint(g.GPUs+g.Slices, " ", g.GPUType)
			if !g.Known && g.Memory > 0 {
				types[i] += fmt.Sprintf(" %.0f GiB", g.Memory)
			}
		}
		if got.Nodes != want.nodes || got.GPUs != want.gpus || got.Usable != want.usable || got.Slices != want.slices || !strings.HasPrefix(strings.Join(types, ", "), want.types) {
			t.Errorf("%s: got %+v, want %+v", path, got, want)
		}
	}
}

func TestInspectGivesTheRatesOfRealNCCLTests(t *testing.T) {
	for name, want := range map[string]string{
		"allreduce_1node_8xa100.txt":              "all_reduce 8 235.26",
		"allgather_1node_8xa100.txt":              "all_gather 8 223.39",
		"reducescatter_1node_8xa100.txt":          "reduce_scatter 8 231.52",
		"allreduce_2nodes_16xh100_ib.txt":         "all_reduce 16 467.54",
		"allreduce_2nodes_16xh100_efa_mpirun.txt": "all_reduce 16 437.79",
	} {
		var got benchmarksJSON
		inspectReference(t, "clusters/nccl/"+name, &got)
		if run := got.Runs[0]; len(got.Runs) != 1 || fmt.Sprintf("%s %d %.2f", run.Collective, run.Ranks, run.LargestBus) != want {
			t.Errorf("%s: got %+v, want %s", name, got, want)
		}
	}
}
