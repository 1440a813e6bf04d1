# A master and three workers, which bind together.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: llama
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: busybox
              command: [sleep, "600"]
              resources:
                limits: {nvidia.com/gpu: 1}
    Worker:
      replicas: 3
      template: *pod
