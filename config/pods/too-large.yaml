# No card has this much, so the pod stays Pending. `cardledger explain default/too-large` says why.
apiVersion: v1
kind: Pod
metadata:
  name: too-large
spec:
  containers:
    - name: main
      image: ubuntu:24.04
      command: [sleep, infinity]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 200Gi
