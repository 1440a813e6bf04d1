# KubeRay makes a RayCluster of this, whose head and four workers bind together.
# The pod that submits the job comes once they are ready, and stays with the default scheduler.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: llama
spec:
  entrypoint: sleep 600
  rayClusterSpec:
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - {name: ray, image: rayproject/ray}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: rayproject/ray
                resources:
                  limits: {nvidia.com/gpu: 1}
