# Four workers, which bind together.
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: llama
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 4
      template:
        spec:
          containers:
            - name: jax
              image: busybox
              command: [sleep, "600"]
              resources:
                limits: {nvidia.com/gpu: 1}
