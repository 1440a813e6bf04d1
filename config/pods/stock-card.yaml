# A whole card of a node under NVIDIA's own device plugin. The label is the sandbox's `stockNodeSelector`.
apiVersion: v1
kind: Pod
metadata:
  name: stock-card
spec:
  nodeSelector:
    example.com/plugin: stock
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
