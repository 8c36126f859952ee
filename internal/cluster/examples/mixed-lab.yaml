# A lab that bought its GPUs over several years.
nodes:
  - {gpu: h100, gpus: 8, network_gbit: 400}
  - {gpu: a100-80gb, gpus: 8, count: 2, network_gbit: 200}
  - {gpu: l40s, gpus: 4, count: 4, network_gbit: 100}
