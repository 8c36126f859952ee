package importer

import (
	"github.com/motley-scheduler/motley/internal/cluster"
	"github.com/motley-scheduler/motley/internal/input"
	"github.com/motley-scheduler/motley/internal/units"
)

// nodeListColumns names the columns of a published list of machines. One that a list lacks is "".
type nodeListColumns struct{ name, gpus, model, gpuMemory, cpus, milliCPUs, memoryMiB, memoryGiB string }

var nodeLists = []nodeListColumns{
	{name: "sn", gpus: "gpu", model: "model", milliCPUs: "cpu_milli", memoryMiB: "memory_mib"},   // Alibaba, 2023
	{name: "node_name", gpus: "gpu_capacity_num", model: "gpu_model", cpus: "cpu_num"},           // Alibaba, 2026
	{name: "machine", gpus: "cap_gpu", model: "gpu_type", cpus: "cap_cpu", memoryGiB: "cap_mem"}, // Alibaba, 2020
	{name: "machineid", gpus: "number_of_gpus", gpuMemory: "single_gpu_mem"},                     // Philly
}

// findNodeList returns a nil table if the file is none of those lists.
func findNodeList(file *input.File) (*input.Table, nodeListColumns) {
	return input.FindKind(file, nodeLists, func(c nodeListColumns, t *input.Table) bool { return t.Has(c.name, c.gpus) })
}

func isNodeList(file *input.File) bool {
	table, _ := findNodeList(file)
	return table != nil
}

func (s *source) readNodeList() {
	table, columns := findNodeList(s.File)
	for row := range table.Rows() {
		if !row.Fits() || row.IsTotals() {
			continue
		}
		get := func(column string) input.Value { return row.Get(table.Column(column)) }
		gpus := newGPUs(get(columns.model).Text(""), get(columns.gpus).Required("8").Int(0, 0, cluster.MaxGPUsPerNode))
		gpus.Memory = readMemory(get(columns.gpuMemory))
		s.add(Node{
			Name: get(columns.name).Required("node-0").Text(""), Line: row.Line, GPUs: add(nil, gpus),
			Host: cluster.Host{
				CPUs:   get(columns.cpus).Int(get(columns.milliCPUs).Int(0, 0, mostCount)/1000, 0, mostCPUs),
				Memory: units.Bytes(get(columns.memoryGiB).Float(get(columns.memoryMiB).Float(0, 0, 1e10)/1024, 0, 1e7)) * units.GiB,
			},
		})
	}
}
