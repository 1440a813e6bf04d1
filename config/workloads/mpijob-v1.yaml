# The older MPIJob of the training operator. Its launcher and four workers bind together.
apiVersion: kubeflow.org/v1
kind: MPIJob
metadata:
  name: llama
spec:
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - {name: mpi, image: busybox, command: [sleep, "600"]}
    Worker:
      replicas: 4
      template:
        spec:
          containers:
            - name: mpi
              image: busybox
              command: [sleep, "600"]
              resources:
                limits: {nvidia.com/gpu: 1}
