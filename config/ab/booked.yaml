# The same card with 80000 MiB booked, and the same pod.
apiVersion: v1
kind: Node
metadata:
  name: gpu-1
  annotations:
    hami.io/node-nvidia-register: >-
      [{"id":"GPU-0","count":10,"devmem":81920,"devcore":100,"type":"NVIDIA A100-SXM4-80GB","health":true}]
status:
  allocatable: {cpu: "32", memory: 256Gi, pods: "110", nvidia.com/gpu: "10"}
---
apiVersion: v1
kind: Pod
metadata:
  name: tenant
  annotations:
    hami.io/vgpu-devices-allocated: "GPU-0,NVIDIA,80000,0:;"
spec:
  nodeName: gpu-1
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: "1", nvidia.com/gpumem: "80000"}
status:
  phase: Running
---
apiVersion: v1
kind: Pod
metadata:
  name: probe
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        # A percentage of 0 names no memory, so `defaultMemory` decides.
        limits: {nvidia.com/gpu: "1", nvidia.com/gpumem-percentage: "0"}
