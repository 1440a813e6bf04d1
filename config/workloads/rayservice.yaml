# KubeRay makes a RayCluster of this, whose head and four workers bind together.
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: llama
spec:
  serveConfigV2: |
    applications:
      - {name: main, import_path: "model:app"}
  rayClusterConfig:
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
