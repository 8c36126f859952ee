nodes:
  - name: left
    gpu_type: h100
    gpus: 8
    network_gbit: 3200
    host_memory_gib: 1024
  - {name: right, gpu_type: l4, gpus: 2, network_gbit: 12.5, host_memory_gib: 187.5}
