# A chief, a parameter server with no GPU, and three workers, which bind together.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: llama
spec:
  tfReplicaSpecs:
    Chief:
      replicas: 1
      template:
        spec:
          containers:
            - name: tensorflow
              image: busybox
              command: [sleep, "600"]
              resources:
                limits: {nvidia.com/gpu: 1}
    PS:
      replicas: 1
      template:
        spec:
          containers:
            - {name: tensorflow, image: busybox, command: [sleep, "600"]}
    Worker:
      replicas: 3
      template:
        spec:
          containers:
            - name: tensorflow
              image: busybox
              command: [sleep, "600"]
              resources:
                limits: {nvidia.com/gpu: 1}
