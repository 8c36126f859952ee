package importer

import "testing"

func TestQueriesOfNvidiaSMI(t *testing.T) {
	const a100 = "NVIDIA A100-SXM4-40GB"
	checkReadings(t, Reader{}, map[string]string{
		"name\nTesla T4\nTesla T4":                                           "1: 2/2 T4",
		"Tesla T4\nTesla T4":                                                 "1: 2/2 T4",
		"memory.total [MiB], name\n40960, " + a100:                           "1: 1/1 A100-SXM-40GB",
		"name, memory.total [MiB]\n" + a100 + ", [Insufficient Permissions]": "1: 1/1 A100-SXM-40GB",
		"Name;Memory.Total [MiB]\n;\nNVIDIA A100;40960 MiB":                  "1: 1/1 A100-SXM-40GB~",
		"index, name, memory.total [MiB], driver_version\n0, " + a100 + ", 40960, 535.104.05\n1, " + a100 + ", 40960, 535.104.05": "1: 2/2 A100-SXM-40GB",
		// Several machines, by pdsh, by index and by header.
		"a: name, memory.total [MiB]\na: Tesla T4, 15360 MiB\nb: name, memory.total [MiB]\nb: NVIDIA L4, 23034 MiB\na: Tesla T4, 15360 MiB": "2: 2/2 T4, 1/1 L4",
		"index, name\n0, Tesla T4\n1, Tesla T4\n0, Tesla T4": "2: 3/3 T4",
		"index, name\n0, Tesla T4\nindex, name\n0, Tesla T4": "2: 2/2 T4",
		// With --loop.
		"timestamp, index, name\n2025/03/01 09:00:00.000, 0, Tesla T4\n2025/03/01 09:00:01.000, 0, Tesla T4": "1: 1/1 T4",
		"uuid, name\nGPU-0123abcd-01, Tesla T4\nGPU-0123abcd-01, Tesla T4":                                   "1: 1/1 T4",
	})
	checkRefusals(t, Reader{}, map[string]string{
		"index, name\n":                            "no GPU under the header",
		"index, name\n0, Tesla T4\n... 7 more":     "f:3: this is not a GPU's row",
		a100 + ", 20000 MiB":                       "f:1: this looks like nvidia-smi's output, but has no header line",
		"name, memory.total [MiB]\nTesla T4, lots": `f:2: memory.total is "lots"`,
	})
}

func TestNodeLists(t *testing.T) {
	checkReadings(t, Reader{}, map[string]string{
		"gpu_model,gpu_capacity_num,cpu_num,node_name\nA10,1,128,7\nH800,8,192,9":                             "2: 1/1 A10, 8/8 H800-SXM-80GB",
		"machine,gpu_type,cap_cpu,cap_mem,cap_gpu\nm1,CPU,96,512,0\nm2,T4,96,512,2":                           "2: 2/2 T4",
		"Our machines\n\nSN;CPU_Milli;Memory_MiB;GPU;Model\n;;;;\na;8000;1024,5;2,0;t4\nTotal;8000;1024,5;2;": "1: 2/2 T4",
	})
	checkRefusals(t, Reader{}, map[string]string{
		"sn,gpu,model\na,two,T4":       `f:2: gpu is "two"`,
		"sn,gpu,model\na,1,T4\na,1,T4": `f:3: the node "a" is listed twice`,
		"node,gpus\na,1":               "no column named gpu_type",
	})
}
