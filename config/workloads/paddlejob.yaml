# Four workers, which bind together.
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: llama
spec:
  paddleReplicaSpecs:
    Worker:
      replicas: 4
      template:
        spec:
          containers:
            - name: paddle
              image: busybox
              command: [sleep, "600"]
              resources:
                limits: {nvidia.com/gpu: 1}
