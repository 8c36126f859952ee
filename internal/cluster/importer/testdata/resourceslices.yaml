apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: infer-1-gpu}
spec:
  driver: gpu.nvidia.com
  nodeName: infer-1
  pool: {name: infer-1, generation: 2}
  devices:
  - name: gpu-0
    attributes: {productName: {string: NVIDIA L4}, type: {string: gpu}}
    capacity: {memory: {value: 23034Mi}}
  - name: gpu-1
    attributes: {productName: {string: NVIDIA L4}, type: {string: gpu}}
    capacity: {memory: {value: 23034Mi}}
---
apiVersion: resource.k8s.io/v1
kind: ResourceSlice
metadata: {name: infer-1-channels}
spec:
  driver: compute-domain.nvidia.com
  nodeName: infer-1
  pool: {name: infer-1, generation: 1}
  devices: [{name: channel-0}]
