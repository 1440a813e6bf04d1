# The same pod for each live arm.
apiVersion: v1
kind: Pod
metadata:
  name: probe-a
  labels:
    arm: a
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: "1", nvidia.com/gpumem-percentage: "0"}
---
apiVersion: v1
kind: Pod
metadata:
  name: probe-b
  labels:
    arm: b
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits: {nvidia.com/gpu: "1", nvidia.com/gpumem-percentage: "0"}
