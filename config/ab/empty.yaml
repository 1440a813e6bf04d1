# An empty card of 81920 MiB, and a pod that waits.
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
  name: probe
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        # A percentage of 0 names no memory, so `defaultMemory` decides.
        limits: {nvidia.com/gpu: "1", nvidia.com/gpumem-percentage: "0"}
