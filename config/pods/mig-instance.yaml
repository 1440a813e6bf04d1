# The smallest MIG instance that has 9000 MiB: on an A100 of 40 GB, a 2g.10gb.
apiVersion: v1
kind: Pod
metadata:
  name: mig-instance
  annotations:
    nvidia.com/vgpu-mode: mig
spec:
  # The sandbox's MIG node has this taint.
  tolerations: [{key: example.com/mig, operator: Exists}]
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 9000
