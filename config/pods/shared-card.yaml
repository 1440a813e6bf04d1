# Two pods with a share of a card each: 6000 MiB and 30% of its cores.
apiVersion: v1
kind: Pod
metadata:
  name: notebook-a
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 6000
          nvidia.com/gpucores: 30
---
apiVersion: v1
kind: Pod
metadata:
  name: notebook-b
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 6000
          nvidia.com/gpucores: 30
