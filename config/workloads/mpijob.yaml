# Four workers bind together. The launcher is created once they are ready, and has its room held meanwhile.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: llama
spec:
  launcherCreationPolicy: WaitForWorkersReady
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
