apiVersion: v1
items:
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      kubernetes.io/hostname: control
    name: control
  spec: {}
  status:
    allocatable:
      cpu: 63500m
      memory: 536870912Ki
    conditions:
    - status: "False"
      type: DiskPressure
    - status: "True"
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      kubernetes.io/hostname: train-1
      nvidia.com/gpu.count: "8"
      nvidia.com/gpu.memory: "81559"
      nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      nvidia.com/gpu.replicas: "1"
    name: train-1
  spec: {}
  status:
    allocatable:
      cpu: 63500m
      memory: 536870912Ki
      nvidia.com/gpu: "8"
    conditions:
    - status: "False"
      type: DiskPressure
    - status: "True"
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      kubernetes.io/hostname: train-2
      nvidia.com/gpu.count: "8"
      nvidia.com/gpu.memory: "81559"
      nvidia.com/gpu.product: NVIDIA-H100-80GB-HBM3
      nvidia.com/gpu.replicas: "1"
    name: train-2
  spec:
    unschedulable: true
  status:
    allocatable:
      cpu: 63500m
      memory: 536870912Ki
      nvidia.com/gpu: "8"
    conditions:
    - status: "False"
      type: DiskPressure
    - status: "True"
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      kubernetes.io/hostname: shared-1
      nvidia.com/gpu.count: "4"
      nvidia.com/gpu.memory: "15360"
      nvidia.com/gpu.product: Tesla-T4-SHARED
      nvidia.com/gpu.replicas: "4"
    name: shared-1
  spec: {}
  status:
    allocatable:
      cpu: 63500m
      memory: 536870912Ki
      nvidia.com/gpu: "16"
    conditions:
    - status: "False"
      type: DiskPressure
    - status: "True"
      type: Ready
- apiVersion: v1
  kind: Node
  metadata:
    labels:
      kubernetes.io/hostname: cut-1
      nvidia.com/gpu.count: "2"
      nvidia.com/gpu.memory: "40960"
      nvidia.com/gpu.product: NVIDIA-A100-PCIE-40GB
      nvidia.com/gpu.replicas: "1"
      nvidia.com/mig-3g.20gb.count: "2"
      nvidia.com/mig.strategy: mixed
    name: cut-1
  spec: {}
  status:
    allocatable:
      cpu: 63500m
      memory: 536870912Ki
      nvidia.com/gpu: "1"
      nvidia.com/mig-3g.20gb: "2"
    conditions:
    - status: "False"
      type: DiskPressure
    - status: "True"
      type: Ready
kind: List
metadata:
  resourceVersion: ""
