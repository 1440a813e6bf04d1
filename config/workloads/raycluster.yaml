# A head with no GPU, and two replicas of two hosts each. All five pods bind together.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: llama
spec:
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - {name: ray, image: rayproject/ray}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 2
      minReplicas: 1
      maxReplicas: 4
      numOfHosts: 2
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: rayproject/ray
              resources:
                limits: {nvidia.com/gpu: 1}
