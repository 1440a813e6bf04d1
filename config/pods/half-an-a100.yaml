# Half of the memory of one card, whatever its size, on one model only.
apiVersion: v1
kind: Pod
metadata:
  name: half-an-a100
  annotations:
    nvidia.com/use-gputype: A100-SXM4-80GB
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem-percentage: 50
